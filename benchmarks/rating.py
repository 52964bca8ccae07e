"""`kallos rate`: how much its choosing saves, and how soon the next image appears."""

import csv
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.materials import Materials
from benchmarks.timing import Figure, ms
from cluster import environment
from cluster.data.feature_cache import write_part
from cluster.storage import Location
from kallos.compute.threads import in_threads
from kallos.data.copies import identify
from kallos.evaluation.metrics import srcc
from kallos.models.quick import Quick
from kallos.models.quick.kernel import Blocks
from pipelines.rating.adviser import Adviser
from pipelines.rating.features import FolderFeatures
from pipelines.rating.learner import untrained
from pipelines.rating.messages import Advice, Judgement
from pipelines.rating.session import Session
from pipelines.rating.table import USUAL_SCALE, RatingsTable
from training.parts import pin_parts
from training.precompute import FEATURES
from training.recipe import load_recipe

_FOLDS, _SEEDS = 5, 8
_FEW, _MANY = 30, 50
# The better of two random images is then chosen about three times in four.
_LOG_ODDS_A_SPREAD = 1.3
_STORED_IMAGES, _KEYS = 10_000, 80
# A brisk rater.
_MS_BETWEEN_KEYS = 300
# From the key's own time stamp to the end of the frame that first holds another image.
_TIME_A_KEY = """() => void (window.timed = new Promise((resolve) => {
  const stage = document.getElementById("stage"), before = stage.firstChild;
  addEventListener("keydown", ({ timeStamp }) => {
    const look = () => stage.firstChild && stage.firstChild !== before
      ? setTimeout(() => resolve(performance.now() - timeStamp)) : requestAnimationFrame(look);
    requestAnimationFrame(look);
  }, { once: true });
}))"""


@dataclass
class Crowd:
    """A rated table's images, with their features in memory and their mean ratings."""

    features: dict[str, np.ndarray]
    means: dict[str, float]
    groups: dict[str, str]

    def has(self, file: str) -> bool:
        return True

    def inputs(self, files: Sequence[str]) -> np.ndarray:
        return np.array([self.features[file] for file in files])

    def batches(self, files: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield np.arange(len(files)), self.inputs(files)

    def key_for(self, file: str) -> int:
        """What a rater presses, whose keys span the table's means."""
        span = min(self.means.values()), max(self.means.values())
        return round(np.interp(self.means[file], span, USUAL_SCALE))

    def folds(self, seed: int) -> Iterator[tuple[list[str], list[str]]]:
        """A folder to rate, and the unseen images, which share no group with it."""
        groups = np.random.default_rng(seed).permutation(sorted(set(self.groups.values())))
        for unseen in (set(groups[fold::_FOLDS]) for fold in range(_FOLDS)):
            folder = [file for file, group in self.groups.items() if group not in unseen]
            yield folder, [file for file, group in self.groups.items() if group in unseen]

    def choice_for(self, a: str, b: str, rng: np.random.Generator) -> float:
        """By Bradley and Terry's model, with log-odds in proportion to the means' difference."""
        lead = (self.means[a] - self.means[b]) / np.std(list(self.means.values()))
        return float(_LOG_ODDS_A_SPREAD * lead > rng.logistic())

    def sit(
        self,
        folder: list[str],
        blocks: Blocks,
        seed: int,
        count: int,
        pairs: bool = False,
        advised: bool = True,
    ) -> list[Judgement]:
        """The answers of one sitting, by the page's own session and choosing."""
        rng = np.random.default_rng(seed)
        with tempfile.TemporaryDirectory() as scratch:
            table = RatingsTable(Location.of(scratch) / "ratings.csv", None, pairs, None)
            session = Session(folder, table, seed)
            adviser = Adviser(session.order, self, blocks, None, pairs)
            for _ in range(count):
                session.take(Advice(adviser.plan(session.situation()) if advised else []))
                first, *second = (question := session.waiting[0]).images
                given = self.choice_for(first, second[0], rng) if pairs else self.key_for(first)
                session.answer(question.id, given)
            return table.judgements

    def srcc_on(self, unseen: list[str], judgements: list[Judgement], blocks: Blocks) -> float:
        pairs = len(judgements[0].images) == 2
        slopes = Adviser(unseen, self, blocks, None, pairs).head(judgements).slopes
        return srcc(self.inputs(unseen) @ slopes, np.array([self.means[file] for file in unseen]))


def choosing(materials: Materials) -> Iterator[Figure]:
    """For each rated table, a simulated rater on the page against random ratings with no prior."""
    task, plain = _quick(prior=True), _quick(prior=False)
    for name, crowd in _crowds(materials, task):
        runs = np.array(list(_compare(crowd, task.blocks, plain.blocks)))
        keys, exact, with_prior, *on_page = runs.T
        # Fewer can be enough only where the prompts fit the ratings.
        targets = (1 if with_prior.mean() > keys.mean() else None, 1 - 0.03 / keys.mean())
        for count, found, target in zip((_FEW, _MANY), on_page, targets, strict=True):
            yield Figure(
                f"SRCC on {name}: {count} ratings on the page, or {_MANY} at random",
                f"{keys.mean():.3f} ({exact.mean():.3f} from unrounded means, and "
                f"{with_prior.mean():.3f} with the prior)",
                _beside(found, keys),
                found.mean() / keys.mean(),
                at_least=target,
            )


def choosing_pairs(materials: Materials) -> Iterator[Figure]:
    """Likewise for choices, against the same number of random pairs."""
    task = _quick(prior=True)
    for name, crowd in _crowds(materials, task):
        runs = [
            [
                crowd.srcc_on(
                    unseen, crowd.sit(folder, task.blocks, run, _MANY, True, advised), task.blocks
                )
                for advised in (False, True)
            ]
            for run, (folder, unseen) in enumerate([*crowd.folds(0), *crowd.folds(1)])
        ]
        drawn, found = np.transpose(runs)
        case = f"SRCC on {name}: {_MANY} choices on the page, or at random"
        yield Figure(
            case, f"{drawn.mean():.3f}", _beside(found, drawn), found.mean() / drawn.mean()
        )


def _quick(prior: bool) -> Quick:
    return untrained(recipe := load_recipe("quick", {"model.prior": prior}), pin_parts([recipe]))


def _crowds(materials: Materials, task: Quick) -> Iterator[tuple[str, Crowd]]:
    for table in materials.rated_tables or [materials.jpegs(200)]:
        with table.open(encoding="utf-8-sig", newline="") as file:
            rows = {
                str(table.absolute().parent / row["image"]): row for row in csv.DictReader(file)
            }
        stored = FolderFeatures(task, Location.of(table.parent), files := list(rows))
        while stored.unread:
            stored.read_some()
        crowd = Crowd(
            dict(zip(files, stored.inputs(files), strict=True)),
            {file: float(row["score"]) for file, row in rows.items()},
            {file: row.get("group") or file for file, row in rows.items()},
        )
        yield table.absolute().parent.name if materials.rated_tables else "synthetic images", crowd


def _beside(found: np.ndarray, baseline: np.ndarray) -> str:
    doubt = 1.96 * np.std(found - baseline) / len(found) ** 0.5
    return f"{found.mean():.3f} ({np.mean(found - baseline):+.3f} ± {doubt:.3f})"


def _compare(crowd: Crowd, blocks: Blocks, no_prior: Blocks) -> Iterator[list[float]]:
    for seed in range(_SEEDS):
        for fold, (folder, unseen) in enumerate(crowd.folds(seed)):
            drawn = (
                np.random.default_rng([seed, fold]).choice(folder, _MANY, replace=False).tolist()
            )
            keys, exact = (
                [Judgement((file,), answer(file), None, True) for file in drawn]
                for answer in (crowd.key_for, crowd.means.__getitem__)
            )
            given = crowd.sit(folder, blocks, seed * _FOLDS + fold, _MANY)
            fits = [(keys, no_prior), (exact, no_prior), (keys, blocks)]
            fits += [(given[:_FEW], blocks), (given, blocks)]
            yield [crowd.srcc_on(unseen, *fit) for fit in fits]


def next_image(materials: Materials) -> Iterator[Figure]:
    """In Chromium, while the model learns. Then the command is killed in the midst of rating."""
    from playwright.sync_api import expect, sync_playwright

    folder = materials.jpegs(_STORED_IMAGES).parent / "images"
    _store_made_up_features(folder)
    out = materials.scratch / "pressed.csv"
    command = [sys.executable, "-m", "pipelines", "rate", str(folder), "--out", str(out)]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server,
        sync_playwright() as browsers,
    ):
        try:
            assert server.stdout is not None
            address = server.stdout.readline().split()[-1]
            page = browsers.chromium.launch(
                executable_path=shutil.which("chromium"),
                args=["--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1"],
            ).new_page(viewport={"width": 1280, "height": 800})
            page.goto(address)

            def press(number: int) -> float:
                page.wait_for_timeout(_MS_BETWEEN_KEYS)
                page.evaluate(_TIME_A_KEY)
                page.keyboard.press(str(1 + number % 5))
                return page.evaluate("() => window.timed") / 1000

            expect(page.locator("#stage img")).to_be_visible()
            loading = list(map(press, range(_KEYS // 4)))
            expect(page.locator("#read")).to_have_text(
                f"{_STORED_IMAGES:,} images.", timeout=600_000
            )
            learning = list(map(press, range(_KEYS)))
            expect(page.locator("#value")).to_be_visible()
            page.keyboard.press("1")
        finally:
            os.kill(server.pid, signal.SIGKILL)
        expect(page.get_by_role("alert")).to_be_visible()
        confirmed = int(page.inner_text("#count").split()[0])

    for when, times in ("while the model loads", loading), ("while it learns", learning):
        slowest = max(times)
        found = f"{ms(slowest)} at worst, median {ms(statistics.median(times))}"
        case = f"From a key to the next of {_STORED_IMAGES:,} images, {when}"
        yield Figure(case, "100 ms", found, slowest / 0.1, at_most=1)
    with out.open(encoding="utf-8-sig") as file:
        picked = [row["picked"] for row in csv.DictReader(file)]
    on_disk = f"{len(picked)} on disk, {picked.count('model')} of them the model's picks"
    yield Figure(
        "Ratings after a kill",
        f"{confirmed} confirmed",
        on_disk,
        len(picked) / confirmed,
        at_least=1,
    )


def _store_made_up_features(folder: Path) -> None:
    """Of the real size, under the real encoder's key. Their values do not change the time."""
    (column,), rng = _quick(prior=True).columns, np.random.default_rng(0)
    cache = environment.storage() / FEATURES / column.cache_key()
    pictures = list(in_threads(lambda f: identify(f.read_bytes()).picture, folder.iterdir()))
    for start in range(0, len(pictures), 64):
        part = pictures[start : start + 64]
        write_part(cache, {p: rng.standard_normal(column.width, np.float32) for p in part})
