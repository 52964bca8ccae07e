"""Whether MLflow's store answers. MLflow would retry for minutes, which suits an outage but not a
mistyped address."""

import re
from pathlib import Path

from kallos.errors import Refusal

_SECONDS_TO_CONNECT = 10


class Unreachable(Refusal):
    """A mistyped address, or an outage."""


def check_reachable(uri: str) -> None:
    if uri.startswith("http"):
        _check_server(uri)
    elif uri.startswith(("postgres", "mysql", "mssql", "sqlite")):
        _check_database(uri)


def _check_server(uri: str) -> None:
    import requests

    try:
        requests.head(uri, timeout=_SECONDS_TO_CONNECT)
    except requests.exceptions.SSLError:
        pass  # It answers. MLflow has its own settings for certificates.
    except requests.RequestException as error:
        raise Unreachable(f"The MLflow server at {_shown(uri)} cannot be reached.") from error


def _check_database(uri: str) -> None:
    import sqlalchemy

    start = f"The MLflow database at {_shown(uri)} cannot be opened"
    if uri.startswith("postgres:"):
        raise Refusal(f"{start}: write postgresql:// for postgres://.")
    patience = "connect_timeout" if uri.startswith(("postgres", "mysql")) else "timeout"
    try:
        engine = sqlalchemy.create_engine(
            uri, poolclass=sqlalchemy.NullPool, connect_args={patience: _SECONDS_TO_CONNECT}
        )
        if uri.startswith("sqlite:///"):
            # As MLflow does.
            Path(engine.url.database or "").parent.mkdir(parents=True, exist_ok=True)
        sqlalchemy.inspect(engine).get_table_names()
    except ImportError as error:
        raise Refusal(f"{start}: its driver, {error.name}, is not installed.") from error
    except (sqlalchemy.exc.SQLAlchemyError, OSError, ValueError) as error:
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        raise Unreachable(f"{start}: {cause}") from error


def _shown(uri: str) -> str:
    return re.sub(r"(?<=password=)[^&]*", "***", re.sub(r"(://[^:/]*:).*@", r"\1***@", uri))
