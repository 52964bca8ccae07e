"""Under `ray job submit`, the current folder and the node's disk do not outlast the job."""

from pathlib import Path

from cluster import environment
from cluster.storage import Location
from kallos.errors import Refusal


def is_submitted() -> bool:
    if environment.ray_address() is None:
        return False
    # Imported here, because it loads Ray.
    from cluster import ray_internals

    return ray_internals.is_submitted_job()


def output_location(path: str | Path, option: str) -> Location:
    """Where an output goes, unless it would be lost there."""
    location = Location.of(path)
    if location.is_local and not Path(path).expanduser().is_absolute() and is_submitted():
        raise Refusal(
            f"{option} {path} would be written in the job's own folder, which does not outlast "
            "the job. Use an s3:// address, or an absolute path on a disk that stays."
        )
    return location


def keep_log(log: Path) -> Location:
    """Copy it to storage."""
    kept = environment.storage() / "logs" / log.name
    kept.parent.check_writable()
    kept.write(log.read_bytes())
    return kept
