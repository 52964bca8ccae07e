"""A trial's own loop, on the real feed and with checkpoints in storage."""

import pytest
import torch

from cluster.storage import Location
from tests.support.local import Interruption
from training import checkpoint
from training.events import Resumed
from training.sweeps import trial_worker
from training.worker import Work


def test_a_trial_that_was_stopped_resumes_and_ends_where_a_whole_one_does(toys, tmp_path):
    def fit(name, stop_at=None):
        def report(standing):
            if standing["epoch"] == stop_at:
                raise Interruption

        local, events = (
            toys.untrained("nima-tiny", {"train.epochs": 3, "train.max_steps": None}),
            [],
        )
        settings, splits = local.recipe.train, local.prepared.splits
        work = Work(settings, local.reader, splits, torch.get_num_threads(), decodes_on_ray=False)
        folder = Location.of(tmp_path / name)
        last = trial_worker.fit(local.task, work, "cpu", folder, events.append, report)
        return local.task.state_dict(), last, events

    whole, _, _ = fit("whole")
    with pytest.raises(Interruption):
        fit("broken", stop_at=2)
    # A checkpoint that was cut short.
    (half := tmp_path / "broken/checkpoints/checkpoint-00000002").mkdir()
    (half / "latest.safetensors").write_bytes(b"half")
    resumed, last, events = fit("broken")

    assert isinstance(events[0], Resumed)
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)
    assert [folder.name for folder in half.parent.iterdir()] == [last.name]
    assert checkpoint.parse_progress((last / checkpoint.PROGRESS).read()).finished
