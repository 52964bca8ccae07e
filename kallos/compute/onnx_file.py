"""A whole scorer as one ONNX file, with its weights, that needs neither torch nor Kallos."""

import io
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import torch
from PIL import Image
from torch import Tensor, nn

from kallos.compute.onnx_export import OPSET, SCORE_TOLERANCE, ExportFailed, as_failure_of
from kallos.compute.onnx_runtime import open_session
from kallos.data.views import View
from kallos.errors import Refusal, or_raise
from kallos.predictor import Predictor
from kallos.synthetic.paintings import draw_painting
from kallos.synthetic.photos import draw_photo
from kallos.tasks.replies import NO_TEXT
from kallos.tasks.scorer import ScoringTask

# How each of these files starts: its IR version, and then its producer's name.
SIGNATURE = re.compile(rb"\x08.\x12\x06kallos", re.DOTALL)
# Protocol buffers end at 2 GiB.
_MOST_BYTES = 2 * 10**9
_RESIZING = (
    "Turn the picture upright, convert it to sRGB, and lay it over white. Resize all of it to "
    "size by size, with Pillow's BICUBIC and no cropping. Kallos first lets a JPEG decode at a "
    "reduced size, with draft(None, (2 * size, 2 * size))."
)


def export_scorer(predictor: Predictor) -> bytes:
    """The file, once it gives the predictor's own scores. The predictor is on the CPU."""
    size = _only_view(predictor).size
    try:
        with as_failure_of(predictor.card.name):
            model = _trace(predictor.scorer, size)
            model.producer_name, model.producer_version = "kallos", ""
            onnx.helper.set_model_props(model, _metadata(predictor, size))
            file = model.SerializeToString()
            del model
            _check(file, predictor, size)
    except ExportFailed as failure:
        raise Refusal(f"{failure}. Export it to a folder instead.") from failure
    return file


def _only_view(predictor: Predictor) -> View:
    scorer = predictor.scorer
    views = sorted(set(scorer.preprocessing.views.values()))
    weight_bytes = sum(weights.nbytes for weights in scorer.state_dict().values())
    if scorer.preprocessing.cleaning is not None:
        reason = "it reads comments, and the file takes only pixels"
    elif len(views) > 1 or views[0].crop:
        seen = (f"{'its centre' if v.crop else 'all of it'} at {v.size} pixels" for v in views)
        reason = f"of each picture it reads {' and '.join(seen)}, which one square cannot give"
    elif weight_bytes > _MOST_BYTES:
        reason = f"its weights take {weight_bytes / 1e9:.1f} GB, and an ONNX file holds 2"
    else:
        return views[0]
    raise Refusal(
        f"{predictor.card.name} cannot be one ONNX file: {reason}. Export it to a folder instead."
    )


class _Scoring(nn.Module):
    def __init__(self, scorer: ScoringTask) -> None:
        super().__init__()
        self.scorer = scorer

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        columns = dict.fromkeys(self.scorer.preprocessing.views, pixels.float())
        scores = self.scorer.forward_scores(columns, {})
        return (scores.mean(dim=1), scores)[: len(_outputs(self.scorer))]


def _outputs(scorer: ScoringTask) -> dict[str, list[str | int]]:
    """Each one's shape."""
    if scorer.target.kind != "attributes":
        return {"score": ["N"]}
    return {"score": ["N"], "attributes": ["N", len(scorer.target.names)]}


def _trace(scorer: ScoringTask, size: int) -> onnx.ModelProto:
    file, outputs = io.BytesIO(), _outputs(scorer)
    # Tracing warns of each size that it fixes, and the check shows whether one matters.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            _Scoring(scorer).eval(),
            (torch.randint(256, (2, size, size, 3), dtype=torch.uint8),),
            file,  # type: ignore[arg-type]
            input_names=["pixels"],
            output_names=list(outputs),
            dynamic_axes={name: {0: "N"} for name in ("pixels", *outputs)},
            opset_version=OPSET,
            dynamo=False,
            # ONNX Runtime folds them when it loads the file.
            do_constant_folding=False,
        )
    model = onnx.load_from_string(file.getvalue())
    for output, (name, shape) in zip(model.graph.output, outputs.items(), strict=True):
        output.CopyFrom(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    return model


def _metadata(predictor: Predictor, size: int) -> dict[str, str]:
    scorer = predictor.scorer
    *of_attributes, overall = _calibrations(scorer)
    values: dict[str, Any] = {**predictor.identity, "size": size, "resizing": _RESIZING}
    values |= {"scale": scorer.scale, "calibration": overall}
    if scorer.target.kind == "attributes":
        values |= {"attributes": scorer.target.names, "attribute_calibrations": of_attributes}
    return {key: v if isinstance(v, str) else json.dumps(v) for key, v in values.items()}


def _calibrations(scorer: ScoringTask) -> Iterator[dict[str, Any]]:
    """For each attribute and then their mean: percentiles to interpolate, and the 90% margin."""
    margins = None if scorer.target.is_only_an_order else scorer.margins.get(NO_TEXT)
    for column, quantiles in enumerate(scorer.ratings.quantiles):
        scores = np.unique(quantiles)
        yield {
            "scores": scores.tolist(),
            "percentiles": scorer.ratings.percentile(column, scores, True).round(2).tolist(),
            "margin": margins[column] if margins else None,
        }


def _check(file: bytes, predictor: Predictor, size: int) -> None:
    """On other pictures, and other numbers of them, than it was traced with."""
    pictures = [draw_photo(0, comments=False).picture, draw_photo(1, comments=False).picture]
    pictures += [draw_painting(0)[0], Image.new("RGB", (size, size), "white")]
    rows = list(map(predictor.prepare, pictures))
    replies = list(map(or_raise, predictor.score_rows(rows)))
    wanted = np.array([[one["score"], *one.get("attributes", {}).values()] for one in replies])
    pixels = np.stack([row[next(iter(predictor.card.preprocessing.views))] for row in rows])
    session = open_session(file)
    batches = (session.run(None, {"pixels": batch}) for batch in (pixels[:1], pixels[1:]))
    difference = np.abs(np.vstack(list(map(np.column_stack, batches))) - wanted).max()
    if not difference <= SCORE_TOLERANCE:
        raise ValueError(f"the file's score differs from the model's by {difference:.2g}")
