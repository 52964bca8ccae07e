"""MLflow's pyfunc flavour. A copy is stored with every version, so it uses only `kallos.load`."""

import base64
from typing import Any

import mlflow
import pandas as pd
from mlflow.types.type_hints import TypeFromExample

import kallos


class KallosModel(mlflow.pyfunc.PythonModel):
    def load_context(self, context: Any) -> None:
        self.predictor = kallos.load(context.artifacts["bundle"])

    # MLflow reads the input's annotation as a schema, and this one as none.
    def predict(self, context: Any, model_input: TypeFromExample, params: Any = None) -> Any:
        """One prediction for each row of `image` (a path or bytes) or `image_base64`, and
        optionally `comments`."""
        if isinstance(model_input, dict) and not isinstance(model_input.get("image"), list):
            model_input = [model_input]
        table = pd.DataFrame(model_input).rename(columns={0: "image"}).astype(object)
        return [self._answer(row) for row in table.where(table.notna(), None).to_dict("records")]

    def _answer(self, row: dict[str, Any]) -> Any:
        encoded = row.get("image_base64")
        image = base64.b64decode(encoded) if encoded else row.get("image")
        comments = row.get("comments")
        return self.predictor.score(image, None if comments is None else _listed(comments))


def _listed(comments: Any) -> list[str]:
    return [comments] if isinstance(comments, str) else list(comments)


mlflow.models.set_model(KallosModel())
