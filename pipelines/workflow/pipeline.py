"""The pipeline job: check every step, then run them in order."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from cluster import capacity, environment, tracking
from cluster.console import say
from cluster.executor import Executor
from kallos.config import suggestion, validated
from kallos.errors import Refusal
from pipelines.workflow.job_steps import (
    EvaluateStep,
    ExpandStep,
    IngestStep,
    ScoreStep,
    ServeStep,
    SweepStep,
    TrainStep,
)
from pipelines.workflow.paper_table import TableStep
from pipelines.workflow.pipeline_file import Pipeline, filled_in
from pipelines.workflow.step import Context, Result, Step

_JOBS: dict[str, type[Step]] = {
    "ingest": IngestStep,
    "expand": ExpandStep,
    "train": TrainStep,
    "sweep": SweepStep,
    "evaluate": EvaluateStep,
    "score": ScoreStep,
    "table": TableStep,
    "serve": ServeStep,
}


@contextlib.contextmanager
def running(pipeline: Pipeline, run: str) -> Iterator[tuple[dict[str, Result], bool]]:
    """Yields each step's result, and whether it has started a server that stops with the block."""
    steps, needs_ray = check(pipeline)
    environment.storage().check_writable()
    tracking.client()
    workers = max(getattr(step, "workers", None) or 1 for step in steps)
    sweeps = any(isinstance(step, SweepStep) for step in steps)
    cpus = capacity.cpus_for_a_sweep(workers) if sweeps else workers + 1
    with Executor(cpus, dashboard=sweeps) as executor:
        if needs_ray or environment.ray_address():
            executor.start_ray()
        context = Context(pipeline, run, {})
        for number, name in enumerate(pipeline.steps, 1):
            say(f"Step {number}/{len(steps)}: {name}")
            values = {
                earlier: done.value for earlier, done in context.results.items() if done.value
            }
            with _blaming(name):
                context.results[name] = _run(_step(pipeline, name, values), name, context)
        serves = any(isinstance(step, ServeStep) for step in steps)
        yield context.results, serves and environment.ray_address() is None


def check(pipeline: Pipeline) -> tuple[list[Step], bool]:
    """The steps, with stand-ins for what earlier ones will give, and whether any needs Ray."""
    context, steps = Context(pipeline, "", {}), []
    for name, (job, _) in pipeline.steps.items():
        with _blaming(name):
            steps.append(_step(pipeline, name, {n: f"${{{n}}}" for n in context.results}))
            steps[-1].check(context)
        context.results[name] = Result(value="", params={} if job == "sweep" else None)
    return steps, any(step.needs_ray(context) for step in steps)


def _run(step: Step, name: str, context: Context) -> Result:
    """A step that is left out has no value, and so no later step may refer to it."""
    if reason := step.why_left_out():
        say(f"Left out, because {reason}")
        return Result(value="", text=f"{name}: left out, because {reason}", skipped=True)
    return step.run(context)


def _step(pipeline: Pipeline, name: str, earlier: Mapping[str, Any]) -> Step:
    job, arguments = pipeline.steps[name]
    if job not in _JOBS:
        raise Refusal(f"There is no job {job}.{suggestion(job, list(_JOBS))}")
    return validated(_JOBS[job], filled_in(arguments, {**pipeline.inputs, **earlier}), job)


@contextlib.contextmanager
def _blaming(step: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"Step {step}: {refusal}") from refusal
