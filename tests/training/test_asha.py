from types import SimpleNamespace

import pytest

from training.record import RunRecord
from training.sweeps.asha import LedgerAsha
from training.sweeps.search_space import Asha
from training.sweeps.trials import Ledger, Trial


@pytest.fixture
def ledger(home):
    return Ledger("photos", "first", RunRecord.open("photos", "first", {}))


def verdicts_after_a_restart(ledger, metric, number, values_by_epoch):
    earlier = {trial.number: trial for trial in ledger.trials()}
    trial = earlier.get(number, Trial(number=number, params={}, point={}))
    asha = LedgerAsha(Asha(grace_epochs=2, reduction=2), ledger, metric, lambda _: trial)
    in_tune = SimpleNamespace(trial_id="a new id")
    asha.on_trial_add(None, in_tune)
    reports = ({"epoch": epoch, "best": best} for epoch, best in values_by_epoch.items())
    return [asha.on_trial_result(None, in_tune, report) for report in reports]


@pytest.mark.parametrize(("metric", "good", "bad"), [("srcc", 0.8, 0.1), ("mae", 0.1, 0.8)])
def test_a_trial_is_judged_against_those_before_the_interruption(ledger, metric, good, bad):
    assert verdicts_after_a_restart(ledger, metric, 1, {1: good, 2: good}) == ["CONTINUE"] * 2
    assert verdicts_after_a_restart(ledger, metric, 2, {1: bad, 2: bad}) == ["CONTINUE", "STOP"]


def test_a_resumed_trial_is_not_judged_twice_on_one_rung(ledger):
    assert verdicts_after_a_restart(ledger, "srcc", 1, {2: 0.3}) == ["CONTINUE"]
    assert verdicts_after_a_restart(ledger, "srcc", 2, {2: 0.9, 4: 0.9}) == ["CONTINUE"] * 2
    assert verdicts_after_a_restart(ledger, "srcc", 1, {3: 0.3, 4: 0.3}) == ["CONTINUE", "STOP"]
