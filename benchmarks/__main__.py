import argparse
import os
import platform
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.scratch import scratch_home


def main() -> None:
    with scratch_home() as scratch:
        _run_cases(scratch)


def _run_cases(scratch: Path) -> None:
    import torch

    from benchmarks import (
        batch_scoring,
        behaviour,
        bursts,
        containers,
        learning,
        over_http,
        quality,
        rating,
        retraining,
        scaling,
        scoring,
        whole_runs,
    )
    from benchmarks.materials import Materials
    from benchmarks.timing import Figure

    speed = {
        "train": learning.train_mmmb,
        "linear": learning.linear_layers,
        "ray": learning.train_through_ray,
        "serve": scoring.serve_one_request,
        "batch": scoring.batch_score,
        "quick": learning.quick_from_a_table,
        "aacp": learning.aacp_epochs,
    }
    # Through the commands and HTTP. Run by themselves, they use a GPU if there is one.
    end_to_end: dict[str, Callable[[Materials], Iterator[Figure]]] = {
        "score": batch_scoring.through_the_command,
        "score-many": batch_scoring.from_python,
        "epochs": whole_runs.whole_epochs,
        "mmmb-epochs": whole_runs.mmmb_epochs,
        "quick-run": whole_runs.quick_from_a_data_set,
        "trials": whole_runs.short_trials,
        "http": over_http.through_http,
    }
    speed |= end_to_end
    cases: dict[str, Callable[[Materials], Iterator[Figure]]] = speed | {
        "rows": scaling.ten_times_the_rows,
        "requests": scaling.many_requests,
        "crowded": over_http.crowded,
        "ingest-containers": containers.ingest_from_containers,
        "score-containers": containers.score_from_containers,
        "copies": retraining.recognising_copies,
        "bursts": bursts.recognising_bursts,
        "score-again": batch_scoring.with_a_new_head,
        "coverage": retraining.coverage,
        "choosing": rating.choosing,
        "choosing-pairs": rating.choosing_pairs,
        "next-image": rating.next_image,
        "quality": partial(quality.closed_form, recipes=("quick", "thorough")),
        "quality-quick": partial(quality.closed_form, recipes=("quick",)),
        "finetuned": quality.finetuned,
        "few-ratings": quality.few_ratings,
        "flaws": behaviour.flaws,
        "unfamiliar": behaviour.unfamiliar,
        "heat-maps": behaviour.heat_maps,
    }
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("--photos", type=Path, help="a ratings table of 250 or more photos")
    parser.add_argument("--comments", type=Path, help="a table with comments")
    parser.add_argument("--rated", type=Path, action="append", help="a CSV of images and scores")
    parser.add_argument("--features", type=Path, help="a folder that keeps features between runs")
    choices = f"{', '.join(cases)}; or end-to-end, for {', '.join(end_to_end)}"
    parser.add_argument("cases", nargs="*", help=f"{choices}. By default those of speed")
    given = parser.parse_args()
    names = list(end_to_end) if given.cases == ["end-to-end"] else given.cases or list(speed)
    if unknown := set(names) - set(cases):
        parser.error(f"there is no case {unknown.pop()}")
    if not {*end_to_end, "quality", "quality-quick", "finetuned"} >= set(names):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""

    if given.features:
        given.features.mkdir(parents=True, exist_ok=True)
        (scratch / "storage").mkdir()
        (scratch / "storage" / "features").symlink_to(given.features.absolute())
    materials, figures = Materials(scratch, given.photos, given.comments, given.rated), []
    for name in names:
        for figure in cases[name](materials):
            print(figure, file=sys.stderr, flush=True)
            figures.append(figure)
    print(f"\n{_processor()}, {torch.get_num_threads()} threads, torch {torch.__version__}.")
    if torch.cuda.is_available():
        print(f"GPU: {torch.cuda.get_device_name()}.")
    print(f"Photos: {given.photos or 'synthetic'}. Comments: {given.comments or 'synthetic'}.\n")
    print("| Case | Baseline | Kallos | Ratio | Target |\n|---|---|---|---|---|")
    for f in figures:
        print(f"| {f.case} | {f.baseline} | {f.kallos} | {f.ratio:.3g} | {f.verdict} |")
    sys.exit(any("MISSED" in figure.verdict for figure in figures))


def _processor() -> str:
    lines = info.read_text().splitlines() if (info := Path("/proc/cpuinfo")).exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return next(names, platform.processor())


main()
