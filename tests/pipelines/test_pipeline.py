import pytest
import yaml

from kallos import bundle
from kallos.config import descriptions
from kallos.errors import Refusal
from pipelines.workflow import pipeline, pipeline_file
from pipelines.workflow.job_steps import IngestStep
from pipelines.workflow.paper_table import TableStep
from pipelines.workflow.pipeline_file import load_pipeline
from pipelines.workflow.step import Context
from tests.support.local import measure
from tests.support.pictures import write_distinct

BUILT_IN = list(descriptions(pipeline_file.BUILT_IN))


@pytest.fixture(autouse=True)
def any_port_is_free(monkeypatch):
    monkeypatch.setattr("pipelines.jobs.serve.check_port_is_free", lambda *_: None)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_pipeline_passes_its_checks_at_both_sizes(name, tmp_path):
    inputs = yaml.safe_load((pipeline_file.BUILT_IN / f"{name}.yaml").read_text())["inputs"]
    sources = {key: str(tmp_path) for key, value in inputs.items() if value is None}
    full, tiny = (pipeline.check(load_pipeline(name, v, not v))[0] for v in (sources, {}))
    assert len(full) == len(tiny) > 3
    with pytest.raises(Refusal, match=f"needs --set {next(iter(sources))}="):
        load_pipeline(name, {}, tiny=False)


def test_the_papers_tables_are_all_there():
    assert {*(f"mmmb-table{n}" for n in range(1, 9)), "aacp-table1", "aacp-table3"} <= set(BUILT_IN)


@pytest.mark.slow
def test_a_tables_row_is_measured_or_published_or_both(toys, home):
    model = str(toys.bundle("quick-tiny"))
    rows = [
        {"label": "Both", "model": model, "published": [0.25]},
        {"label": "Theirs", "published": [0.5]},
        {"label": "Ours", "model": model},
    ]
    table = {"title": "T", "data": str(toys.folder / "photo-set"), "metrics": ["mae"]}
    context = Context(load_pipeline("aacp-table1", {}, tiny=True), "", {})
    result = TableStep(**table, rows=rows).run(context)
    error = measure(bundle.load_task(toys.bundle("quick-tiny")), toys.photos, "test")["mae"]
    both, published, theirs, ours = (line.split("|") for line in result.text.splitlines()[5:9])
    assert float(both[4]) == float(ours[4]) == pytest.approx(error, abs=1e-3)
    assert (
        "|".join(published + theirs) == "|  | published |  | 0.25 ||| Theirs | published |  | 0.5 |"
    )
    with pytest.raises(ValueError, match="a model, published figures or both"):
        TableStep(**table, rows=[{"label": "Neither"}])


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"trian": {}}, "Step last: There is no job trian. Did you mean train"),
        ({"train": {"data": "${frist}", "name": "m"}}, "Did you mean first"),
        ({"train": {"data": "${last}", "name": "m"}}, "neither an input nor an earlier step"),
        ({"train": {"data": "${first}", "nmae": "m"}}, "no setting nmae. Did you mean name"),
        ({"train": {"data": "x", "name": "m", "set": {"train.epoch": 1}}}, "train.epochs"),
        ({"train": {"data": "x", "name": "m", "tuned_by": "first"}}, "not an earlier sweep"),
        ({"ingest": {"source": "no-such-table.csv"}}, "does not exist"),
        ({"serve": {"models": ["m"], "host": "0.0.0.0"}}, "needs KALLOS_API_KEY"),
    ],
)
def test_a_fault_in_the_last_step_is_refused_before_the_first_runs(tmp_path, home, last, message):
    steps = {"first": {"ingest": {"source": "synthetic:photos"}}, "last": last}
    (file := tmp_path / "p.yaml").write_text(yaml.safe_dump({"steps": steps}))
    with (
        pytest.raises(Refusal, match=message),
        pipeline.running(load_pipeline(str(file), {}, False), ""),
    ):
        pass
    assert not (home / "synthetic").exists()


def test_a_step_is_skipped_until_its_source_changes(folder, home):
    (table := folder / "t.csv").write_text("image,score\nimages/0.png,1\nimages/1.png,2\n")

    def run(name=""):
        return IngestStep(source=str(table)).run(Context(None, name, {})).model_dump()

    first = run()
    assert (first["skipped"], run()["skipped"], run("again")["skipped"]) == (False, True, False)
    table.write_text(table.read_text().replace(",2", ",3"))
    rerated = run()
    write_distinct(folder / "images" / "1.png", 999)
    assert len({first["fingerprint"], rerated["fingerprint"], run()["fingerprint"]}) == 3
