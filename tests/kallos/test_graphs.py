import io
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch import nn

import kallos
from kallos import bundle
from kallos.compute.kernels import use_fast_linear
from kallos.compute.onnx_export import ExportFailed, export_encoders, export_task
from kallos.compute.onnx_runtime import Exportable, Graph, exportable_encoders
from kallos.errors import Refusal
from tests.support.models import SCORERS


class Doubler(Exportable):
    def __init__(self, after=lambda outputs: outputs):
        super().__init__()
        self.layer, self.after = nn.Linear(300, 300), after

    def compute(self, inputs):
        return [self.after(2 * self.layer(inputs))]

    def example(self, rows):
        return (torch.randn(rows, 300),)


def forbid_torch(predictor):
    for part in exportable_encoders(predictor.task).values():
        part.compute = None
    return predictor


@pytest.mark.parametrize("recipe", SCORERS)
def test_a_bundle_scores_the_same_with_its_graphs_and_without(toys, recipe, tmp_path):
    plain = shutil.copytree(
        toys.bundle(recipe), tmp_path / "plain", ignore=shutil.ignore_patterns("graphs")
    )
    fast, slow = forbid_torch(kallos.load(toys.bundle(recipe))), kallos.load(plain)
    comments = ["dull story", "the photo is too dark and " * 45, "what a brilliant idea"]
    if slow.card.preprocessing.image_sizes:
        comments.append(None)
    rows = [slow.prepare(toys.image_for(recipe, 70 * i), c) for i, c in enumerate(comments)]
    for ours, theirs in zip(fast.score_rows(rows), slow.score_rows(rows), strict=True):
        assert ours["score"] == pytest.approx(theirs["score"], abs=1e-3)
        assert ours.get("generated_comment") == theirs.get("generated_comment")


def test_graphs_follow_a_predictor_to_another_process_and_hold_no_weights(toys):
    folder, image = toys.bundle("mmmb-tiny"), toys.image_for("mmmb-tiny")
    (predictor := kallos.load(folder)).score(image)
    arrived = forbid_torch(pickle.loads(pickle.dumps(predictor)).to("cpu"))
    assert arrived.score(image, "dull story") == predictor.score(image, "dull story")
    assert sorted(graphs := bundle.read_graphs(folder)) == ["encoder", "text"]
    assert sum(map(len, graphs.values())) < 2**20


@pytest.mark.parametrize("encoder", ["timm/test_vit", "timm/test_convnext"])
def test_other_kinds_of_encoder_export(toys, encoder):
    values = {"model.encoder": encoder, "model.pretrained": False, "model.image_size": 64}
    assert list(export_task(toys.untrained("nima-tiny", values).task)) == ["encoder"]


def test_a_layer_on_onednn_exports(monkeypatch):
    monkeypatch.setattr("kallos.compute.kernels._HAS_AVX512", True)
    use_fast_linear(part := Doubler())
    export_encoders(part)
    assert part.graph


def test_gradients_come_from_torch_and_exporting_draws_no_random_numbers():
    part, state = Doubler(), torch.get_rng_state()
    export_encoders(part)
    assert torch.equal(torch.get_rng_state(), state)
    assert part.run(*part.example(3))[0].requires_grad


@pytest.mark.parametrize(
    "after",
    [
        lambda outputs: outputs * len(outputs),
        lambda outputs: outputs + float(outputs.mean()),
        lambda outputs: torch.fft.fft(outputs).real,
    ],
    ids=["a fixed size", "a fixed value", "an unknown operator"],
)
def test_a_graph_that_differs_from_torch_is_not_kept(after):
    with pytest.raises(ExportFailed, match="the encoder cannot be exported"):
        export_encoders(part := Doubler(after))
    assert part.graph is None


def test_graphs_that_move_the_score_are_not_kept(toys):
    task = bundle.load_task(toys.bundle("nima-tiny"))
    exported = bundle.read_graphs(toys.bundle("nima-tiny"))["encoder"]
    task.encoder.graph = Graph(exported, toys.untrained("nima-tiny").task.encoder)
    with pytest.raises(ExportFailed, match="its score differs"):
        export_task(task)


def test_a_damaged_graph_is_refused_with_the_way_out(toys, tmp_path):
    folder = shutil.copytree(toys.bundle("nima-tiny"), tmp_path / "damaged")
    graph = folder / "graphs" / "encoder.onnx"
    graph.write_bytes(graph.read_bytes()[:-100])
    Image.new("RGB", (64, 64)).save(image := io.BytesIO(), "PNG")
    with pytest.raises(Refusal, match="Without its `graphs` folder"):
        kallos.load(folder).score(image.getvalue())


def test_a_graph_cannot_read_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.ones(300, np.float32).tofile("private")
    export_encoders(part := Doubler())
    model = onnx.load_from_string(part.graph.onnx)
    model.graph.input.remove(next(v for v in model.graph.input if v.name == "layer.bias"))
    model.graph.initializer.add(
        name="layer.bias",
        dims=[300],
        data_type=onnx.TensorProto.FLOAT,
        data_location=onnx.TensorProto.EXTERNAL,
    ).external_data.add(key="location", value="private")
    with pytest.raises(Refusal, match="cannot be loaded"):
        Graph(model.SerializeToString(), part)(*part.example(1))


def test_the_runtime_is_told_to_report_nothing_before_it_is_imported(toys):
    program = (
        "import os, sys, kallos\n"
        "def check(event, details):\n"
        "    if event == 'import' and details[0].startswith('onnxruntime'):\n"
        "        assert os.environ['ORT_DISABLE_TELEMETRY'] == '1'\n"
        "sys.addaudithook(check)\n"
        "kallos.load(sys.argv[1]).score(sys.argv[2])\n"
        "assert 'onnxruntime' in sys.modules"
    )
    arguments = toys.bundle("nima-tiny"), toys.image_for("nima-tiny")
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "0"}
    subprocess.run([sys.executable, "-c", program, *arguments], env=environment, check=True)
