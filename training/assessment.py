"""A model's outputs on the rows of a selection, each exactly once."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

from cluster.console import progress_bar
from cluster.data.row_reader import RowReader
from cluster.data.selection import Piece, Selection
from cluster.executor import Executor
from kallos.compute.inference import Inference
from kallos.data.rows import Row, Rows, stack
from kallos.errors import Refusal
from kallos.tasks.scorer import ScoringTask

_ROWS_A_BATCH = 32


@dataclass(frozen=True)
class Assessment:
    # What `Task.metrics` takes, with each row's `position` in the selection.
    rows: Rows
    # The cause, by position, for each row that is not in `rows`.
    failures: dict[int, str]


def assess(
    model: Inference, reader: RowReader, selection: Selection, executor: Executor
) -> Assessment:
    task = model.task
    if isinstance(task, ScoringTask):
        reader = dataclasses.replace(reader, aligned_to=task.target)

    def read(piece: Piece) -> Iterator[list[Row | Exception]]:
        rows = reader.rows(piece)
        return (rows[at : at + _ROWS_A_BATCH] for at in range(0, len(rows), _ROWS_A_BATCH))

    # A head fitted in closed form reads only stored features, and costs next to nothing.
    images = len(selection) if task.learns_by_gradient else 0
    rows: list[Row] = []
    failures: dict[int, str] = {}
    with progress_bar("Evaluating", len(selection)) as show:
        batches = executor.run_model(
            model, selection.pieces, read, Inference.evaluate_rows, images, join=True
        )
        for position, outcome in enumerate(outcome for batch in batches for outcome in batch):
            if isinstance(outcome, Exception):
                failures[position] = str(outcome)
            else:
                rows.append(outcome | {"position": position})
            show(position + 1)
    assert len(rows) + len(failures) == len(selection), "every row is assessed exactly once"
    if not rows:
        raise Refusal(f"Every row failed. For the first, {failures[0]}")
    return Assessment(stack(rows), failures)
