"""A bundle as an MLflow model, with its signature, an example, and all that it needs to run."""

import base64
import importlib.metadata
import io
import tempfile
import typing
import zipfile
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, Array, ColSpec, DataType, Map, Schema

import kallos
from kallos import bundle, pyfunc
from kallos.synthetic.photos import draw_photo
from kallos.tasks.predictions import Prediction

# What the package `kallos` imports. It is not listed itself, because an installer would look that
# name up in a public index. Its code is stored with the model instead.
_LIBRARIES = (
    *("torch", "torchvision", "timm", "transformers", "tokenizers", "huggingface-hub"),
    *("onnx", "onnxruntime", "safetensors", "numpy", "scipy", "matplotlib"),
    *("pillow", "pillow-heif", "simplejpeg", "textblob", "sacrebleu"),
    *("pydantic", "pyyaml", "requests", "threadpoolctl", "typing-extensions"),
)
_SCALARS = {float: DataType.double, int: DataType.long, bool: DataType.boolean}


def save(folder: Path, destination: Path) -> None:
    assert folder.name == "bundle", "MLflow stores the folder under its own name"
    with tempfile.TemporaryDirectory() as scratch:
        mlflow.pyfunc.save_model(
            destination,
            python_model=str(Path(__file__).with_name("pyfunc_model.py")),
            artifacts={"bundle": str(folder), "code": str(_zip_code(Path(scratch, "kallos.zip")))},
            signature=_signature(),
            input_example=_example(bundle.read_card(folder)),
            pip_requirements=list(map(_pinned, _LIBRARIES)),
        )


def _zip_code(file: Path) -> Path:
    package = Path(kallos.__file__).parent
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as packed:
        for source in sorted(package.rglob("*.py")):
            packed.write(source, source.relative_to(package.parent))
    return file


def _pinned(library: str) -> str:
    """Without a build's own label, as in 2.9.0+cpu, which the public index does not have."""
    return f"{library}=={importlib.metadata.version(library).partition('+')[0]}"


def _signature() -> ModelSignature:
    """Every column is optional: an image comes in one of three, and a failed row has no score."""
    inputs = dict.fromkeys((*pyfunc.IMAGE_COLUMNS, "rater"), str) | {"comments": Any}
    outputs = typing.get_type_hints(Prediction) | {"error": str}
    return ModelSignature(_schema(inputs), _schema(outputs))


def _schema(hints: dict[Any, Any]) -> Schema:
    return Schema([ColSpec(_type_of(hint), name, required=False) for name, hint in hints.items()])


def _type_of(hint: Any) -> Any:
    if hint is Any:
        return AnyType()
    if container := {list: Array, dict: Map}.get(typing.get_origin(hint)):
        return container(_type_of(typing.get_args(hint)[-1]))
    return _SCALARS.get(hint, DataType.string)


def _example(card: bundle.Card) -> pd.DataFrame:
    """Synthetic, so that no training row is stored."""
    photo, file = draw_photo(0, comments=True), io.BytesIO()
    photo.picture.resize((32, 32)).save(file, "JPEG")
    row = {"image_base64": base64.b64encode(file.getvalue()).decode()}
    said = {"comments": "\n".join(photo.comments)} if card.preprocessing.cleaning else {}
    return pd.DataFrame([row | said])
