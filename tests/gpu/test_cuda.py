"""Each full-size recipe on a GPU, against the CPU. The weights are random, the rows synthetic.

With `--noconftest`, these need no Ray, no MLflow and no network.
"""

import contextlib
import copy
import io
from unittest import mock

import numpy as np
import pytest
import torch

from benchmarks.stand_ins import synthetic_rows, untrained
from kallos import bundle
from kallos.compute.devices import place, upload
from kallos.compute.inference import Inference
from kallos.compute.micro_batches import rows_that_fit
from kallos.compute.onnx_runtime import exportable_encoders
from kallos.compute.optimisation import make_optimiser, optimise, ready_for_training
from kallos.config import descriptions
from kallos.data.seen import Seen
from kallos.predictor import Predictor
from kallos.synthetic.photos import draw_photo
from kallos.tasks.scorer import ScoringTask
from training import checkpoint
from training.events import MicroBatchFitted
from training.loop import Loop
from training.recipe import RECIPES

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = torch.device("cuda")


@pytest.fixture(scope="session")
def hub(tmp_path_factory):
    return tmp_path_factory.mktemp("hub")


@pytest.fixture(
    scope="module", params=[name for name in descriptions(RECIPES) if "-tiny" not in name]
)
def on_cpu(request, hub):
    recipe, task = untrained(request.param, hub)
    return recipe.train, task.eval(), synthetic_rows(task, 6, seed=0, words=20)


def on_gpu(task):
    moved = copy.deepcopy(task)
    place(moved, GPU)
    return moved


def gradient(task, rows, settings, precision):
    """The step's own, read off plain descent at a rate of zero."""
    optimiser, kept = torch.optim.SGD([{"params": task.parameters(), "rate_factor": 1}]), []
    optimiser.register_step_pre_hook(
        lambda *_: kept.extend(p.grad.flatten() for p in task.parameters() if p.grad is not None)
    )
    optimise(task, task, optimiser, rows, settings.model_copy(update={"precision": precision}), 0)
    return torch.cat(kept).double().cpu()


def test_gradients_agree_with_the_cpus(on_cpu):
    settings, task, rows = on_cpu
    if not task.learns_by_gradient:
        pytest.skip("it is fitted in closed form")
    expected, moved = gradient(task, rows, settings, "fp32"), on_gpu(task)
    for precision, most in ("fp32", 0.02), (settings.precision, 0.15):
        error = gradient(moved, rows, settings, precision) - expected
        assert error.norm() / expected.norm() < most, precision


def test_the_assessment_agrees_with_the_cpus(on_cpu):
    _, task, rows = on_cpu
    expected, evaluated = task.evaluate(rows), on_gpu(task).evaluate(rows)
    for name, values in expected.items():
        if values.dtype.kind == "f":
            assert evaluated[name] == pytest.approx(values, abs=2e-3), name


def assert_resumes(trained, resumed, rows, settings, folder):
    optimiser, restored = (make_optimiser(each, settings) for each in (trained, resumed))
    first = optimise(trained, trained, optimiser, rows, settings, 1e-5)
    checkpoint.Snapshot.of(trained, optimiser, checkpoint.Progress(), None).write(folder)
    checkpoint.restore(folder, resumed, restored)
    losses = []
    for each, its_optimiser in (trained, optimiser), (resumed, restored):
        torch.manual_seed(0)
        losses.append([optimise(each, each, its_optimiser, rows, settings, 1e-5) for _ in "12"])
    assert losses[1] == pytest.approx(losses[0], rel=5e-3)
    assert losses[0][1] != first


def test_a_model_trained_on_the_gpu_resumes_and_answers_alike_on_the_cpu(on_cpu, tmp_path):
    settings, task, rows = on_cpu
    trained = on_gpu(task)
    if task.learns_by_gradient:
        assert_resumes(trained.train(), on_gpu(task).train(), rows, settings, tmp_path)
    bundle.save(trained.eval(), tmp_path / "bundle", "model", Seen(), {})
    here, there = Predictor(tmp_path / "bundle", "cpu"), Predictor(tmp_path / "bundle")
    assert there.task.device.type == "cuda"
    photo, file = draw_photo(0, comments=True), io.BytesIO()
    photo.picture.save(file, "PNG")
    image, routes = file.getvalue(), here.describe()["routes"]
    if "score" in routes:
        expected = here.score(image, photo.comments)["score"]
        assert there.score(image, photo.comments)["score"] == pytest.approx(expected, abs=0.01)
    if "explain" in routes:
        row = here.prepare(image, photo.comments)
        assert there.heat_map(row) == pytest.approx(here.heat_map(row), abs=0.1)
    if "caption" in routes:
        assert there.caption(image, beam=3)["comment"]
        assert there.attention(image).width > 0


def test_fp16_scores_agree_with_the_cpus_and_need_a_passed_check(on_cpu, tmp_path):
    _, task, _ = on_cpu
    if not isinstance(task, ScoringTask):
        pytest.skip("it gives no scores")
    bundle.save(task, folder := tmp_path / "bundle", "model", Seen(), {})
    photos = [draw_photo(number, comments=True) for number in range(8)]

    def scores(device, error):
        bundle.read_card(folder).model_copy(update={"fp16_error": error}).write(folder)
        model = Predictor(folder, device)
        replies = model.score_rows([model.prepare(p.picture, p.comments) for p in photos])
        in_fp16 = {encoder.in_fp16 for encoder in exportable_encoders(model.task).values()}
        return np.array([reply["score"] for reply in replies]), True in in_fp16

    expected, in_fp16 = scores("cpu", 0.001)
    assert not in_fp16
    for error in None, 0.02:
        found, in_fp16 = scores("cuda", error)
        assert (found, in_fp16) == (pytest.approx(expected, abs=1e-3), False)
    found, in_fp16 = scores("cuda", 0.001)
    assert in_fp16 == bool(exportable_encoders(task))
    assert found == pytest.approx(expected, abs=0.01 * np.mean(task.ratings.spreads))


def test_a_batch_shrinks_to_fit_a_small_card(hub):
    _, task = untrained("quick", hub)
    model, (column, *_) = Inference(task, allows_fp16=True).to("cuda"), task.precomputed
    rows = [{"pixels": np.zeros((column.view.size, column.view.size, 3), np.uint8)}] * 256
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 10**9
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        values = model.precompute(column.name, rows)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert {value.dtype.name for value in values} == {"float32"}
    assert 1 < model.batch_size < 256


@pytest.mark.parametrize("name", ["mmmb", "bert", "convmae"])
@pytest.mark.parametrize(("gigabytes", "precision"), [(8, "auto"), (16, "fp32"), (24, "auto")])
def test_the_fitted_micro_batch_fills_a_card_and_fits(hub, name, gigabytes, precision):
    memory, whole = gigabytes * 10**9, torch.cuda.get_device_properties(GPU).total_memory
    if memory > whole:
        pytest.skip("the card is too small")
    recipe, task = untrained(name, hub, {"train.precision": precision})
    place(task.train(), GPU)
    fitting = rows_that_fit(task, recipe.train, synthetic_rows(task, 1, seed=0, words=2), memory)
    settings = recipe.train.model_copy(update={"micro_batch_size": fitting, "text_dropout": 0})
    rows, optimiser = synthetic_rows(task, 2 * fitting, 0, 10**6), make_optimiser(task, settings)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    # CUDA itself takes up to a gigabyte.
    torch.cuda.set_per_process_memory_fraction((memory - 10**9) / whole)
    try:
        for _ in range(2):
            optimise(task, task, optimiser, rows, settings, 1e-6)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.max_memory_allocated() > memory / 2


def test_the_loop_fits_the_micro_batch_and_says_so(hub):
    recipe, task = untrained("mmmb", hub, {"train.batch_size": 12, "train.epochs": 1})
    ready_for_training(task, recipe.train, GPU)
    rows, backend, sizes = synthetic_rows(task, 12, seed=0), mock.Mock(), []
    backend.train_batches.return_value, backend.val_batches.return_value = [rows, rows], [rows]
    backend.last_checkpoint = contextlib.nullcontext
    task.encoder.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    Loop(task, recipe.train, 24, backend).run()
    assert backend.emit.call_args_list.count(mock.call(MicroBatchFitted(12))) == 1
    assert sizes[-3:] == [12, 12, 12]


def test_convolutions_keep_all_of_fp32():
    torch.backends.cudnn.allow_tf32 = True
    layer, maps = torch.nn.Conv2d(256, 256, 3), torch.randn(8, 256, 32, 32)
    torch.testing.assert_close(on_gpu(layer)(maps.to(GPU)).cpu(), layer(maps), atol=5e-5, rtol=0)


def test_a_batch_arrives_whole_while_the_gpu_is_busy():
    square = torch.randn(4096, 4096, device=GPU)
    sums = []
    for value in range(20):
        pixels = upload(np.full((64, 224, 224, 3), value, dtype=np.uint8), GPU)
        square @ square
        sums.append(pixels.float().mean())
    assert torch.stack(sums).tolist() == pytest.approx(range(20))


def test_a_compiled_encoder_gives_the_same_loss_under_the_same_names(hub):
    values = {"model.encoder": "timm/resnet10t", "train.compile": True}
    recipe, task = untrained("nima", hub, values)
    rows, plain = synthetic_rows(task, 8, seed=0), on_gpu(task.eval())
    ready_for_training(task, recipe.train, GPU)
    losses = [
        optimise(each, each, make_optimiser(each, recipe.train), rows, recipe.train, 1e-5)
        for each in (plain, task)
    ]
    assert losses[1] == pytest.approx(losses[0], rel=0.01)
    assert list(task.state_dict()) == list(plain.state_dict())
