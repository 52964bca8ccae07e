"""The champion gate: whether a new version takes the alias, decided on evidence."""

from cluster import registry, tracking
from cluster.console import say
from cluster.data.dataset import DataSet
from cluster.executor import Executor
from kallos import bundle
from kallos.errors import Refusal
from kallos.evaluation.comparison import challenger_wins
from pipelines.jobs.compare import Compared, Contender, NoFairRows, compare_on
from pipelines.output.wording import describe_comparison

_VERDICT = "gate"


def judge(version: registry.Version, dataset: DataSet, executor: Executor) -> str:
    """Returns what was decided, and why."""
    run = tracking.Run(version.run_id)
    # A run is judged once, or running it again could undo a roll-back.
    if (verdict := run.tags().get(_VERDICT)) is None:
        wins, verdict = _decide(version, dataset, run, executor)
        if wins:
            registry.crown(version)
        run.set_tags({_VERDICT: verdict})
    say(verdict)
    return verdict


def promote(name: str, version_number: int) -> str:
    registry.check_name(name)
    version = registry.resolve(f"{name}/{version_number}")
    bundle.read_card(version.bundle())
    before = registry.champion_of(name)
    registry.crown(version)
    return f"{version} is the champion" + (f", in place of {before}." if before else ".")


def _decide(
    version: registry.Version, dataset: DataSet, run: tracking.Run, executor: Executor
) -> tuple[bool, str]:
    champion = registry.champion_of(version.name)
    if champion is None or champion == version:
        return True, f"{version} is the champion, as there was none."
    override = f"To override: kallos promote {version.name} {version.number}"
    try:
        old, new = Contender(champion.bundle()), Contender(version.bundle())
        if old.is_from_prompts and new.is_from_prompts and dataset.manifest.target is None:
            return True, f"{version} is the new champion: no ratings speak for {champion}."
        compared = compare_on([old, new], dataset, executor)
    except NoFairRows as reason:
        better, figures = None, str(reason)
    except Refusal as reason:
        return False, f"{champion} stays champion. {reason} {override}"
    else:
        better, figures = compared.better, describe_comparison(compared)
        run.log_metrics({_VERDICT: _as_metrics(compared)})
    wins, why = challenger_wins(better, old.standing(), new.standing())
    if wins:
        return True, f"{version} is the new champion: it {why}. {figures}"
    return False, f"{champion} stays champion: {version} {why}. {figures} {override}"


def _as_metrics(compared: Compared) -> dict[str, float]:
    return {
        "rows": compared.rows,
        f"champion_{compared.metric}": compared.first,
        f"new_{compared.metric}": compared.second,
        "difference": compared.difference,
        "difference_low": compared.interval[0],
        "difference_high": compared.interval[1],
    }
