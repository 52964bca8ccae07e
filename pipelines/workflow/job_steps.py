"""The jobs, as steps of a pipeline."""

import hashlib
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from cluster import environment, registry
from cluster.console import say
from cluster.data.containers import file_of
from cluster.data.dataset import DataSet, is_data_set
from cluster.executor import Executor
from cluster.storage import Location
from kallos import bundle
from kallos.config import beside_or_built_in, dotted
from kallos.errors import Refusal
from kallos.synthetic import expansion
from pipelines.ingest import job as ingest
from pipelines.ingest import writing
from pipelines.ingest.listing import Format, IngestOptions, Listing
from pipelines.ingest.synthetic import SYNTHETIC, synthetic_source
from pipelines.jobs import evaluate, expand, score, serve, sweep, train
from pipelines.output import wording
from pipelines.output.report import check_report_file, write_report
from pipelines.output.score_table import ScoreTable
from pipelines.workflow.condition import Condition
from pipelines.workflow.step import Context, Result, Step, check_output
from serving.options import ServeOptions
from training.parts import Parts, pin_parts, revisions
from training.recipe import Recipe, load_recipe
from training.sweeps import search_space


def _open_data(data: str) -> DataSet:
    with Executor() as executor:
        return ingest.open_data(ingest.Source(data), executor)


def _is_still_there(result: Result) -> bool:
    location = Location.of(result.value)
    return is_data_set(location) and (
        DataSet.open(location).manifest.fingerprint == result.field("fingerprint")
    )


def _as_result(summary: ingest.Ingested) -> Result:
    return Result.of(summary, summary.data_set)


class IngestStep(Step):
    source: str
    # By default, a place in storage.
    out: str | None = None
    format: Format | None = None
    images: str | None = None
    target: tuple[str, ...] = ()
    scale: tuple[float, float] | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    encoding: str | None = None
    sheet: str | None = None
    raters: tuple[str, ...] = ()
    # YAML reads a label such as `yes` or `0` as something other than text.
    map: dict[str | bool | int, str | float] = Field(default_factory=dict)
    raw_ratings: bool = False

    def check(self, context: Context) -> None:
        check_output(self.out, "out")
        if not self.source.startswith((SYNTHETIC, "${")):
            ingest.check_exists(Location.of(self.source))

    def run(self, context: Context) -> Result:
        made = self.source.startswith(SYNTHETIC)
        source = Location.of(synthetic_source(self.source) if made else self.source)
        if is_data_set(source):
            return _as_result(ingest.summarise(DataSet.open(source)))
        options = IngestOptions(**self.model_dump(exclude={"source", "out"}))
        listing = ingest.list_source(source, options)

        def work(run: str) -> Result:
            if out := Location.of(self.out) if self.out else None:
                writing.check_destination(out)
            with Executor() as executor:
                return _as_result(ingest.summarise(ingest.store(listing, out, executor)))

        return context.once(["ingest", self.out, _source_digest(listing)], work, _is_still_there)


def _source_digest(listing: Listing) -> str:
    """Changes when a rating, a comment or an image file does, without reading any image."""
    stamps: dict[Location, str] = {}
    for folder in {file_of(entry.image).parent for entry in listing.entries if entry.image}:
        stamps |= folder.stamps()
    whole = (listing.target, listing.rejected, listing.comparisons, listing.corrects_raters)
    digest = hashlib.sha256(repr(whole).encode())
    for entry in listing.entries:
        digest.update(repr((entry, entry.image and stamps.get(file_of(entry.image)))).encode())
    return digest.hexdigest()


class ExpandStep(Step, expand.ExpandOptions):
    out: str | None = None
    real: str | None = None

    def check(self, context: Context) -> None:
        check_output(self.out, "out")
        expansion.check_diffusers_is_installed()

    def run(self, context: Context) -> Result:
        options = expand.ExpandOptions(**self.model_dump(exclude={"out", "real"}))
        real = _open_data(self.real) if self.real else None

        def work(run: str) -> Result:
            out = Location.of(self.out) if self.out else environment.storage() / "generated" / run
            return _as_result(expand.expand(options, out, real))

        identity = ["expand", options.model_dump(), self.out, real and real.manifest.fingerprint]
        return context.once(identity, work, _is_still_there)


class _StepOnData(Step):
    data: str
    only_if: Condition | None = None

    def why_left_out(self) -> str | None:
        return self.only_if.why_not(_open_data(self.data)) if self.only_if else None


class _LearningStep(_StepOnData):
    name: str
    workers: int | None = Field(None, ge=1)
    set: dict[str, Any] = Field(default_factory=dict)

    def check(self, context: Context) -> None:
        registry.check_name(self.name)

    def values(self, context: Context, tuned: dict[str, Any]) -> dict[str, Any]:
        pipeline = context.pipeline
        layers = (pipeline.shared_settings, self.set, tuned, pipeline.forced_settings)
        return {key: value for layer in layers for key, value in dotted(layer).items()}

    def identity(self, dataset: DataSet, parts: Parts) -> list[Any]:
        manifest = dataset.manifest
        # The fingerprint does not say who gave which rating, and this file's name does.
        raters = [manifest.files["raters"]] if "raters" in manifest.files else []
        data = [manifest.fingerprint, manifest.target]
        return [self.name, self.workers, *data, revisions(parts), *raters]

    def sized(self, name: str, context: Context) -> str:
        """Under --tiny, a recipe's or sweep's twin. A file's twin lies beside it."""
        if context.pipeline.tiny and not (path := Path(name)).stem.endswith("-tiny"):
            name = str(path.with_stem(f"{path.stem}-tiny"))
        return beside_or_built_in(name, context.pipeline.file)


def _as_version(trained: train.Trained) -> Result:
    return Result.of(trained, f"{trained.name}/{trained.version}")


def _is_still_registered(result: Result) -> bool:
    """By its run, because a deleted model's numbers are given out again."""
    runs = {result.field("run_id"), *(trial["run_id"] for trial in result.field("trials") or ())}
    versions = registry.versions_of(result.field("name"))
    return any(str(version) == result.value and version.run_id in runs for version in versions)


class TrainStep(_LearningStep):
    recipe: str = "quick"
    # An earlier sweep step, whose best trial's settings are used.
    tuned_by: str | None = None

    def check(self, context: Context) -> None:
        super().check(context)
        self._recipe(context)

    def needs_ray(self, context: Context) -> bool:
        return self._recipe(context).has_loop and not self.only_if

    def run(self, context: Context) -> Result:
        chosen, dataset = self._recipe(context), _open_data(self.data)
        parts = pin_parts([chosen])
        return context.once(
            ["train", chosen.resolved(), self.identity(dataset, parts), _excluded(chosen)],
            lambda run: _as_version(
                train.train(chosen, dataset, self.name, self.workers, run, parts)
            ),
            _is_still_registered,
        )

    def _recipe(self, context: Context) -> Recipe:
        tuned = {}
        if self.tuned_by:
            earlier = context.results.get(self.tuned_by)
            if earlier is None or (tuned := earlier.field("params")) is None:
                raise Refusal(f"tuned_by: {self.tuned_by} is not an earlier sweep step.")
        return load_recipe(self.sized(self.recipe, context), self.values(context, tuned))


def _excluded(chosen: Recipe) -> str | None:
    """The fingerprint of `data.exclude`, whose address stays the same when its rows change."""
    address = chosen.data.exclude
    return DataSet.open(Location.of(address)).manifest.fingerprint if address else None


class SweepStep(_LearningStep):
    sweep: str
    trials: int | None = Field(None, ge=1)

    def check(self, context: Context) -> None:
        super().check(context)
        self._plan(context)

    def needs_ray(self, context: Context) -> bool:
        return True

    def run(self, context: Context) -> Result:
        plan, dataset = self._plan(context), _open_data(self.data)
        parts = plan.pin_parts()

        def work(run: str) -> Result:
            swept = sweep.sweep(plan, dataset, self.name, self.workers, run, parts)
            return Result.of(swept, f"{swept.name}/{swept.version}", params=swept.trials[0].params)

        settings = [plan.recipe.resolved(), plan.identity(), _excluded(plan.recipe)]
        return context.once(
            ["sweep", settings, self.identity(dataset, parts)], work, _is_still_registered
        )

    def _plan(self, context: Context) -> search_space.Sweep:
        file = self.sized(self.sweep, context)
        return search_space.load_sweep(file, self.values(context, {}), self.trials)


class EvaluateStep(_StepOnData):
    model: str
    split: Literal["train", "val", "test", "all"] = "test"
    missing_rate: float = Field(0, ge=0, le=1)
    # An HTML file. By default, one in storage.
    report: str | None = None

    def check(self, context: Context) -> None:
        check_output(self.report, "report")
        if self.report:
            check_report_file(Location.of(self.report))

    def run(self, context: Context) -> Result:
        dataset, folder = _open_data(self.data), registry.bundle_of(self.model)

        def work(run: str) -> Result:
            found = evaluate.evaluate(str(folder), dataset, self.split, self.missing_rate)
            in_storage = environment.storage() / "reports" / f"{run}.html"
            write_report(found, report := Location.of(self.report or in_storage.uri))
            said = [wording.introduction(found.summary), wording.verdict(found.summary)[0]]
            text = " ".join([*said, f"The report is in {report}"])
            return Result.of(found.summary, report.uri, text=text)

        asked = self.model_dump(exclude={"model", "data", "only_if"})
        identity = ["evaluate", bundle.digest(folder), dataset.manifest.fingerprint, asked]
        return context.once(identity, work, lambda done: Location.of(done.value).is_file())


class ScoreStep(Step):
    model: str
    paths: list[str] = Field(min_length=1)
    out: str
    rater: str | None = None

    def check(self, context: Context) -> None:
        check_output(self.out, "out")
        ScoreTable.open(Location.of(self.out))

    def run(self, context: Context) -> Result:
        out = Location.of(self.out)
        lines = score.score_to_file(self.model, self.paths, (), out, self.rater)
        if failed := sum("error" in line for line in lines):
            say(f"{failed} images failed, and have an error in {out}")
        return Result(value=out.uri, failed=failed)


class ServeStep(Step, ServeOptions):
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=1, le=65535)

    def check(self, context: Context) -> None:
        serve.check_address(self.host, self.port)

    def needs_ray(self, context: Context) -> bool:
        return True

    def run(self, context: Context) -> Result:
        options = ServeOptions(**self.model_dump(exclude={"host", "port"}))
        address = serve.deploy(options, self.host, self.port)
        return Result(value=address, text=f"Serving {', '.join(self.models)} at {address}")
