"""Ray Tune's ASHA, with a history that outlasts an interruption."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler

from kallos.evaluation.metrics import higher_is_better
from training.sweeps.search_space import Asha
from training.sweeps.trials import Ledger, Trial

_MOST_EPOCHS = 10**6


class LedgerAsha(ASHAScheduler):
    """ASHA knows each trial by its number, because Tune gives a resumed one a new id."""

    def __init__(
        self, settings: Asha, ledger: Ledger, metric: str, trial_of: Callable[[str], Trial]
    ) -> None:
        """`trial_of` takes Tune's id of a running trial."""
        super().__init__(
            time_attr="epoch",
            metric="best",
            mode="max" if higher_is_better(metric) else "min",
            max_t=_MOST_EPOCHS,
            grace_period=settings.grace_epochs,
            reduction_factor=settings.reduction,
        )
        self.ledger, self.trial_of = ledger, trial_of
        for trial in ledger.trials():
            for epoch, best in sorted(trial.standings.items()):
                self._judge(trial, epoch, best)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if "best" not in result:
            return self.CONTINUE
        own = self.trial_of(trial.trial_id)
        own.standings[result["epoch"]] = result["best"]
        self.ledger.save(own)
        return self._judge(own, result["epoch"], result["best"])

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> None:
        """Its reports have been judged already."""

    def _judge(self, trial: Trial, epoch: int, best: float) -> str:
        numbered = SimpleNamespace(trial_id=trial.number)
        super().on_trial_add(None, numbered)
        return super().on_trial_result(None, numbered, {"epoch": epoch, "best": best})
