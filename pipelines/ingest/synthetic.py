"""Sources named `synthetic:KIND`, drawn on first use and kept in KALLOS_HOME."""

import functools
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from cluster import environment
from cluster.console import say
from kallos.errors import Refusal
from kallos.synthetic import layouts, paintings, photos

SYNTHETIC = "synthetic:"
_WRITERS: dict[str, Callable[[Path], Path]] = {
    "photos": functools.partial(photos.write_photos, count=300),
    "commented": functools.partial(photos.write_photos, count=500, comments=True),
    "paintings": paintings.write_paintings,
    "ava": layouts.write_ava,
    "dpc": layouts.write_dpc,
    "photonet": layouts.write_photonet,
}


def synthetic_source(name: str) -> Path:
    """The table or folder to ingest."""
    if (kind := name.removeprefix(SYNTHETIC)) not in _WRITERS:
        raise Refusal(f"There is no {name}. The kinds are {', '.join(_WRITERS)}.")
    say(f"Using synthetic {kind} data")
    folder = environment.home() / "synthetic" / kind
    folder.mkdir(parents=True, exist_ok=True)
    # Written last, so that an interrupted drawing is done again.
    done = folder / ".source"
    with FileLock(folder / ".lock"):
        if not done.exists():
            done.write_text(str(_WRITERS[kind](folder).relative_to(folder)))
    return folder / done.read_text()
