"""The table step: models' test figures, each beside the one that a paper gives."""

import re
from typing import Self

from pydantic import Field, model_validator

from cluster import environment
from cluster.storage import Location
from kallos.settings import Settings
from pipelines.output import overwriting, tables
from pipelines.workflow.job_steps import EvaluateStep
from pipelines.workflow.step import Context, Result, Step, check_output

_SIGNATURE = re.compile(rb"## .*\n\n\| Model \| Source \| Test rows \|")


class _Row(Settings):
    label: str
    # None for another paper's method, which Kallos does not have.
    model: str | None = None
    missing_rate: float = Field(0, ge=0, le=1)
    # None for a model that the paper does not have.
    published: list[float] | None = None


class TableStep(Step):
    title: str
    data: str
    metrics: list[str] = Field(["accuracy", "srcc", "plcc", "mae", "rmse", "emd"], min_length=1)
    rows: list[_Row] = Field(min_length=1)
    # A Markdown file. By default, one in storage that is named after the pipeline.
    out: str | None = None

    @model_validator(mode="after")
    def _check_rows(self) -> Self:
        for row in self.rows:
            if row.model is None and row.published is None:
                raise ValueError("each row needs a model, published figures or both")
            if row.published is not None and len(row.published) != len(self.metrics):
                raise ValueError("a row's published figures must be one for each metric")
        return self

    def check(self, context: Context) -> None:
        check_output(self.out, "out")
        if self.out:
            overwriting.check_is_ours(Location.of(self.out), _SIGNATURE, "a table of figures")

    def run(self, context: Context) -> Result:
        header = ["Model", "Source", "Test rows", *map(tables.label, self.metrics)]
        lines, rows = [header, ["---"] * len(header)], []
        for row in self.rows:
            measured = None
            if row.model:
                step = EvaluateStep(model=row.model, data=self.data, missing_rate=row.missing_rate)
                found = step.run(context)
                measured = [found.field("metrics").get(metric) for metric in self.metrics]
                figures = map(tables.number, measured)
                lines.append([row.label, row.model, str(found.field("rows")), *figures])
            if row.published:
                label = "" if row.model else row.label
                lines.append([label, "published", "", *(f"{value:g}" for value in row.published)])
            rows.append(row.model_dump() | {"measured": measured})
        tiny = context.pipeline.tiny
        text = f"## {self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)
        if tiny:
            text += "\nMeasured at tiny size, by default on synthetic data: not a reproduction.\n"
        name = f"{context.pipeline.file.stem}{'-tiny' if tiny else ''}.md"
        out = Location.of(self.out) if self.out else environment.storage() / "tables" / name
        self.check(context)
        out.write(text.encode())
        return Result(value=out.uri, rows=rows, text=f"\n{text}\nThe table is in {out}")
