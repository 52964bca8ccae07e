"""What ties a run's name to its checkpoints, its MLflow run, and what it set out to do."""

import datetime
import json
import secrets
from dataclasses import dataclass
from typing import Any

from cluster import environment, leases, tracking
from cluster.storage import Location
from kallos.config import dotted
from kallos.errors import Refusal

RUNS = "runs"


@dataclass(frozen=True)
class RunRecord:
    folder: Location
    tracked: tracking.Run

    @classmethod
    def open(
        cls, model: str, run: str, identity: dict[str, Any], parent: str | None = None
    ) -> "RunRecord":
        """A run that exists is resumed only if it has the same identity."""
        leases.hold(f"{RUNS}/{model}/{run.partition('/')[0]}")
        folder = environment.storage() / RUNS / model / run
        file = folder / "run.json"
        identity = json.loads(json.dumps(identity))
        if not file.is_file():
            tracked = tracking.Run.create(model, run.rpartition("/")[2], parent)
            file.write(json.dumps({"run_id": tracked.id, "identity": identity}).encode())
            return cls(folder, tracked)
        stored = json.loads(file.read())
        was = dotted(stored["identity"])
        now = dotted({section: identity.get(section) for section in stored["identity"]})
        if changed := [key for key in was | now if was.get(key) != now.get(key)]:
            key = changed[0]
            raise Refusal(
                f"The run {run} cannot be resumed: {key} changed from {was.get(key)} to "
                f"{now.get(key)}. Choose another --run."
            )
        return cls(folder, tracking.Run(stored["run_id"]))


def new_run_name() -> str:
    return f"{datetime.datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
