"""How well the recipes rank unseen images of any rated tables. A case's last figure is a gain."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from benchmarks.materials import Materials
from benchmarks.rated import FOLDS, Rated, scores_by
from benchmarks.timing import Figure
from kallos.data.rows import take
from kallos.evaluation.metrics import srcc
from kallos.models.quick.design import folds_of
from kallos.models.quick.ridge import PENALTIES
from pipelines.jobs.compare import compare
from pipelines.jobs.train import train
from training.recipe import load_recipe

_LEAST_MEAN_GAIN = {"quick": 0.012, "thorough": 0.02}
_MOST_LOSS = 0.005
_FEW_RATINGS, _DRAWS = (10, 25, 50, 100), 4


def closed_form(materials: Materials, recipes: tuple[str, ...]) -> Iterator[Figure]:
    gains = defaultdict(list)
    for rated in Rated.each(materials):
        baseline = _ridge_on_two_layers(rated)
        for recipe in recipes:
            found = rated.out_of_sample(rated.untrained(recipe))
            gains[recipe].append(gain := found - baseline)
            case = f"SRCC of {recipe} on {rated.name}, over ridge on two layers"
            yield Figure(case, f"{baseline:.3f}", f"{found:.3f}", gain, at_least=-_MOST_LOSS)
    for recipe, each in gains.items():
        mean = float(np.mean(each))
        yield Figure(f"Mean gain of {recipe}", "", "", mean, at_least=_LEAST_MEAN_GAIN[recipe])


def _ridge_on_two_layers(rated: Rated) -> float:
    """The pooled output and the third stage's mean, with a penalty by cross-validation."""
    task = rated.untrained("quick")
    column, features = task.columns[0], rated.read(task, rated.rows)["features"]
    blocks = [features[:, own].astype(float) for own in (column.pooled, column.stages[2])]
    y, scores = rated.labels["scores"][:, 0], np.full(len(features), np.nan)
    for tested in rated.tested:
        x = np.hstack([block / np.sqrt(2 * block[~tested].var(axis=0).sum()) for block in blocks])

        def path(known: np.ndarray, asked: np.ndarray, x: np.ndarray = x) -> np.ndarray:
            centre, mean = x[known].mean(axis=0), y[known].mean()
            u, singular, v = np.linalg.svd(x[known] - centre, full_matrices=False)
            slopes = singular * ((y[known] - mean) @ u) / (singular**2 + PENALTIES[:, None])
            return mean + slopes @ v @ (x[asked] - centre).T

        fold = np.full(len(y), -1)
        fold[~tested] = folds_of(take(rated.labels, ~tested), FOLDS)
        inner = (fold == own for own in range(FOLDS))
        errors = sum(np.sum((path(~tested & ~own, own) - y[own]) ** 2, axis=1) for own in inner)
        scores[tested] = path(~tested, tested)[np.argmin(errors)]
    return rated.srcc_of(scores)


def finetuned(materials: Materials) -> Iterator[Figure]:
    """Both are trained as a user would, and compared on the table's test split."""
    for number, rated in enumerate(Rated.each(materials)):
        names = [f"{recipe}-{number}" for recipe in ("quick", "finetune")]
        for name in names:
            train(load_recipe(name.partition("-")[0]), rated.dataset, name)
        found = compare(names[0], names[1], rated.dataset, "test")
        low, high = found.interval
        yield Figure(
            f"SRCC of finetune on {found.rows} test rows of {rated.name}, over quick",
            f"{found.first:.3f}",
            f"{found.second:.3f} (the gain is {low:+.3f} to {high:+.3f})",
            found.difference,
            at_least=0,
        )


def few_ratings(materials: Materials) -> Iterator[Figure]:
    """With none, and with a few at random, as means over folds and draws."""
    for rated in Rated.each(materials):
        prompted = rated.fit(rated.untrained("zero-shot"), rated.rows)
        found = rated.srcc_of(scores_by(prompted, rows := rated.read(prompted, rated.rows)))
        yield Figure(f"SRCC of zero-shot on {rated.name}", "0", f"{found:.3f}", found)
        tasks = [rated.untrained("quick", prior=prior) for prior in (False, True)]
        rng = np.random.default_rng(0)
        for size in _FEW_RATINGS:
            each = []
            for tested in rated.tested * _DRAWS:
                known = take(rows, rng.choice(np.flatnonzero(~tested), size, replace=False))
                for task in tasks:
                    task.fit(known, lambda known=known: [known])  # type: ignore[misc]
                    scores = scores_by(task, take(rows, tested))
                    each.append(srcc(scores, rows["scores"][tested, 0]))
            without, with_prior = np.reshape(each, (-1, 2)).mean(axis=0)
            case = f"SRCC on {rated.name} from {size} ratings, without the prior and with it"
            yield Figure(case, f"{without:.3f}", f"{with_prior:.3f}", float(with_prior - without))
