"""Checks that an output loses nothing: neither an input, nor a file that Kallos did not write."""

import re
from collections.abc import Iterable
from pathlib import Path

from cluster.storage import Location
from kallos.errors import Refusal

_SIGNATURE_BYTES = 4096


def holds_something(file: Location) -> bool:
    return bool(file.info().size)


def check_is_no_input(out: Location, inputs: Iterable[Location]) -> None:
    if out.is_file() and any(_is_same_file(out, file) for file in inputs):
        raise Refusal(f"Writing {out} would replace one of the inputs. Choose another name.")


def check_is_ours(out: Location, signature: re.Pattern[bytes], what: str) -> None:
    """`signature` matches the start of every file of that kind that Kallos writes."""
    if holds_something(out) and not signature.match(out.read(_SIGNATURE_BYTES)):
        raise not_ours(out, what)


def not_ours(out: Location, what: str) -> Refusal:
    return Refusal(
        f"Writing {out} would replace a file that is not {what} as Kallos wrote it. "
        "Choose another name."
    )


def _is_same_file(out: Location, other: Location) -> bool:
    """Links, and disks that ignore letter case, give one file several names."""
    if out.is_local and other.is_local and other.is_file():
        return Path(out.path).samefile(other.path)
    return out == other
