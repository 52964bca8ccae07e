"""Following a KALLOS_HOME that was moved or copied. MLflow keeps absolute paths in its database."""

import contextlib
import sqlite3
from pathlib import Path

# MLflow has no call that changes these.
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def follow_storage(database: Path, storage: Path) -> None:
    """Point each experiment, with its runs and versions, at its folder in this storage."""
    with contextlib.closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        sources = [source for (source,) in connection.execute("SELECT source FROM model_versions")]
        experiments = connection.execute("SELECT name, artifact_location FROM experiments")
        for name, recorded in experiments.fetchall():
            here = storage / "artifacts" / name
            if _has_moved(Path(recorded), here, any(s.startswith(f"{recorded}/") for s in sources)):
                for table, column in _PATH_COLUMNS:
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                        {"old": recorded, "new": str(here)},
                    )


def _has_moved(recorded: Path, here: Path, has_versions: bool) -> bool:
    if recorded == here or not recorded.is_absolute() or recorded.parts[-2:] != here.parts[-2:]:
        return False
    # Otherwise only KALLOS_STORAGE has changed, and the models are still where they were put.
    return here.exists() or not (has_versions or recorded.exists())
