"""How well `quick` learns from choices between pairs, and each person's taste, on real labels.

python -m benchmarks.people choices PAIRS.csv SCORES.csv
python -m benchmarks.people taste RATERS.csv
python -m benchmarks.people correction RATERS.csv

Every figure is on images that the fit never saw, by five folds over images.
"""

import argparse
import csv
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.scratch import scratch_home
from cluster.data.dataset import DataSet
from cluster.data.manifest import SPLITS
from cluster.executor import Executor
from cluster.storage import Location
from kallos.compute.inference import Inference
from kallos.data.rows import concatenate
from kallos.evaluation.metrics import plcc, srcc
from kallos.tasks.scorer import ScoringTask
from pipelines.ingest.job import Source, open_data
from pipelines.ingest.listing import IngestOptions
from pipelines.output.spreadsheet import write_csv
from training.parts import pin_parts
from training.precompute import reader_for
from training.preparation import prepare
from training.recipe import load_recipe

Row = dict[str, str]
_FOLDS = 5
_REPEATS = 3
# How many of a person's ratings their model gets. None is all that the fold has.
_OWN_RATINGS = (5, 10, 25, 50, 100, None)


class Study:
    """A table whose rows are ingested and fitted, part by part, on features computed once."""

    def __init__(self, table: Path) -> None:
        self.rows, self.folder, self.recipe = _read(table), table.parent, load_recipe("quick")
        self.parts = pin_parts([self.recipe])
        dataset = self.ingest(self.rows)
        rows, task = dataset.select(*SPLITS), prepare(self.recipe, dataset, self.parts).task
        batches = reader_for(Inference(task), [rows], Executor()).batches(rows)
        features = concatenate(list(batches))["features"]
        self.features = dict(zip(rows.values("id"), features, strict=True))
        self.images = sorted(self.features)

    def ingest(self, rows: list[Row], raw_ratings: bool = False) -> DataSet:
        with tempfile.TemporaryDirectory() as scratch, Executor() as executor:
            lines = ([*row.values(), "train"] for row in rows)
            write_csv(file := Path(scratch, "part.csv"), [*rows[0], "split"], lines)
            options = IngestOptions(images=Location.of(self.folder).uri, raw_ratings=raw_ratings)
            return open_data(Source(str(file), options), executor)

    def fit(self, dataset: DataSet) -> tuple[ScoringTask, np.ndarray]:
        """The model, and its out-of-fold score for each training image."""
        prepared = prepare(self.recipe, dataset, self.parts)
        task, train = prepared.task, prepared.splits["train"]
        features = np.stack([self.features[name] for name in train.values("id")])
        labels = train.labels() | dataset.by_rater(train)
        fitted = task.fit(labels, lambda: [labels | {"features": features}])
        assert fitted and isinstance(task, ScoringTask)
        return task, fitted.held_out["predicted_scores"][:, 0]

    def scores(self, task: ScoringTask, images: list[str], rater: str = "") -> np.ndarray:
        features = np.stack([self.features[name] for name in images])
        rows = {"features": features, "rater": np.array([rater] * len(images))}
        return task.predict(rows)["predicted_scores"][:, 0]

    def folds(self, seed: int) -> list[list[str]]:
        order = np.random.default_rng(seed).permutation(self.images).tolist()
        return [order[fold::_FOLDS] for fold in range(_FOLDS)]


def choices(table: Path, reference: Path) -> None:
    """`winner` holds the chosen image's name. `reference` has an image and a score a row."""
    study = Study(table)
    theirs = {row["image"]: float(row["score"]) for row in _read(reference)}
    for seed in range(_REPEATS):
        ours: dict[str, float] = {}
        crowd: list[bool] = []
        personal: list[bool] = []
        given = []
        for unseen in study.folds(seed):
            held = [sum(row[f"image_{side}"] in unseen for side in "ab") for row in study.rows]
            seen = [row for row, n in zip(study.rows, held, strict=True) if n == 0]
            task, _ = study.fit(study.ingest(seen))
            ours |= dict(zip(unseen, study.scores(task, unseen), strict=True))
            for row in (row for row, n in zip(study.rows, held, strict=True) if n == 2):
                pair = [row["image_a"], row["image_b"]]
                given.append(max(pair, key=theirs.__getitem__) == row["winner"])
                rater = row["rater"] if row.get("rater") in task.raters else ""
                for right, who in (crowd, ""), (personal, rater):
                    right.append(pair[study.scores(task, pair, who).argmax()] == row["winner"])
        both = np.array([(ours[name], theirs[name]) for name in study.images]).T
        print(
            f"Folds {seed}: accuracy {np.mean(crowd):.4f} on {len(crowd)} unseen pairs "
            f"({np.mean(personal):.4f} with each rater's own model, {np.mean(given):.4f} with the "
            f"reference's scores), PLCC {plcc(*both):.4f}"
        )
    print(f"The raters' agreement: {study.ingest(study.rows).manifest.rater_agreement}")


def taste(table: Path) -> None:
    """In each fit the raters keep different numbers of ratings, and in turn each keeps each."""
    study, rng = Study(table), np.random.default_rng(0)
    by_rater = _grouped(study.rows, "rater")
    # By the ratings kept and the rater: SRCC and MAE, for the crowd's model and their own.
    found: dict[int | None, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for turn in range(len(_OWN_RATINGS)):
        kept = {who: _OWN_RATINGS[(turn + n) % len(_OWN_RATINGS)] for n, who in enumerate(by_rater)}
        for unseen in map(set, study.folds(0)):
            rows = []
            for who, own in by_rater.items():
                seen = [row for row in own if row["image"] not in unseen]
                rows += [seen[at] for at in rng.permutation(len(seen))[: kept[who]]]
            task, _ = study.fit(study.ingest(rows))
            for who, own in by_rater.items():
                rated = {row["image"]: float(row["score"]) for row in own if row["image"] in unseen}
                true = np.array(list(rated.values()))
                both = [study.scores(task, list(rated), name) for name in ("", who)]
                # Fold by fold, because each fold's model puts the person at its own level.
                figures = [srcc(x, true) for x in both] + [np.abs(x - true).mean() for x in both]
                found[kept[who]][who] += [figures] if np.isfinite(figures).all() else []
    for size, raters in found.items():
        # Someone who gave every image one rating has no SRCC.
        means = np.array([np.mean(by_fold, axis=0) for by_fold in raters.values() if by_fold])
        ranks, errors = means[:, :2], means[:, 2:].mean(axis=0)
        gain = ranks[:, 1] - ranks[:, 0]
        print(
            f"{size or 'All'} own ratings: SRCC {ranks[:, 0].mean():.3f} for the crowd's model and "
            f"{ranks[:, 1].mean():.3f} for the person's, a gain of {gain.mean():+.3f} "
            f"± {1.96 * gain.std() / len(gain) ** 0.5:.3f}, for {(gain > 0).sum()} of {len(gain)} "
            f"raters. MAE {errors[0]:.2f} and {errors[1]:.2f}"
        )


def correction(table: Path) -> None:
    """Three random raters for each image, against the mean of all its raters."""
    study = Study(table)
    by_image = _grouped(study.rows, "image")
    panel = {name: np.mean([float(row["score"]) for row in own]) for name, own in by_image.items()}
    for seed in range(_REPEATS):
        rng = np.random.default_rng(seed)
        rows = [own[at] for own in by_image.values() for at in rng.permutation(len(own))[:3]]
        for is_raw in True, False:
            train = (dataset := study.ingest(rows, is_raw)).select("train")
            true = np.array([panel[name] for name in train.values("id")])
            print(
                f"Draw {seed}, {'raw' if is_raw else 'corrected'}: SRCC "
                f"{srcc(train.labels()['scores'][:, 0], true):.3f} for the means of three, and "
                f"{srcc(study.fit(dataset)[1], true):.3f} for the model that learned from them"
            )


def _read(table: Path) -> list[Row]:
    with table.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def _grouped(rows: list[Row], column: str) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return groups


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.people", usage=__doc__)
    studies: dict[str, Callable] = {"choices": choices, "taste": taste, "correction": correction}
    parser.add_argument("study", choices=studies)
    parser.add_argument("tables", nargs="+", type=Path)
    given = parser.parse_args()
    with scratch_home():
        studies[given.study](*given.tables)
