"""A home of a benchmark's own, so that nothing is read from the user's store, or left in it."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cluster import environment, leases


@contextlib.contextmanager
def scratch_home() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="kallos-bench-") as folder:
        for name in ("KALLOS_STORAGE", "KALLOS_API_KEY", "MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
            os.environ.pop(name, None)
        os.environ["KALLOS_HOME"] = folder
        environment.keep_libraries_private()
        try:
            yield Path(folder)
        finally:
            leases.release()
