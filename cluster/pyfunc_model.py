"""MLflow's pyfunc flavour. A copy is stored with every version, so it holds as little as it can."""

import sys
import threading
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
from mlflow.exceptions import MlflowException


class KallosModel(mlflow.pyfunc.PythonModel):
    def load_context(self, context: Any) -> None:
        # Last on the path, so that an installed Kallos, with its later fixes, comes first.
        sys.path.append(str(Path(context.artifacts["code"]).absolute()))
        import kallos

        self.predictor = kallos.load(Path(context.artifacts["bundle"]))
        # MLflow's server answers on many threads, and a tokenizer takes one at a time.
        self.lock = threading.Lock()

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> Any:
        from kallos import pyfunc
        from kallos.errors import Refusal

        try:
            with self.lock:
                return pyfunc.predict(self.predictor, model_input)
        except Refusal as refusal:
            if not pyfunc.is_serving():
                raise
            # The server shows its caller no other error's message.
            raise MlflowException.invalid_parameter_value(str(refusal)) from refusal


mlflow.models.set_model(KallosModel())
