"""The environment variables that say where things are."""

import os
from pathlib import Path

import platformdirs

from cluster.storage import Location
from kallos.errors import Refusal

GPUS = "KALLOS_GPUS"


def home() -> Path:
    folder = Path(os.environ.get("KALLOS_HOME") or platformdirs.user_data_dir("kallos"))
    folder = folder.expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def storage() -> Location:
    return Location.of(os.environ.get("KALLOS_STORAGE") or home() / "storage")


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home() / 'mlflow.db'}"


def is_tracking_shared() -> bool:
    """Whether other machines can reach it too, as they can a server or a database."""
    return not tracking_uri().startswith(("sqlite:", "file:", "/", "."))


def has_tracking_server() -> bool:
    return tracking_uri().startswith(("http:", "https:", "databricks"))


def wanted_gpus() -> int | None:
    """How many GPUs a job asks for. None is for whichever are there."""
    if not (text := os.environ.get(GPUS)):
        return None
    if not text.isdecimal():
        raise Refusal(f"{GPUS} is a number of GPUs, such as 0 or 4, and not {text!r}.")
    return int(text)


def set_wanted_gpus(gpus: int | None) -> None:
    os.environ[GPUS] = "" if gpus is None else str(gpus)


def decoded_cache_bytes() -> int | None:
    """How much of its decoded rows a run may keep on a machine. None leaves it to Kallos."""
    if not (text := os.environ.get("KALLOS_DECODED_GB")):
        return None
    if not text.isdecimal():
        raise Refusal(f"KALLOS_DECODED_GB is a whole number, such as 0 or 40, and not {text!r}.")
    return int(text) * 10**9


def ray_address() -> str | None:
    address = os.environ.get("RAY_ADDRESS")
    return None if address in (None, "", "local") else address


def api_key() -> str | None:
    return os.environ.get("KALLOS_API_KEY") or None


def for_workers() -> dict[str, str]:
    """The settings, for Ray processes that reach storage and the registry by themselves."""
    return {
        "KALLOS_STORAGE": storage().uri,
        "MLFLOW_TRACKING_URI": tracking_uri(),
        "KALLOS_DECODED_GB": os.environ.get("KALLOS_DECODED_GB", ""),
    }


def keep_libraries_private() -> None:
    """Turn off what Ray and MLflow send out by default. They read these when imported."""
    os.environ.update(
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",
        MLFLOW_DISABLE_TELEMETRY="true",
        MLFLOW_MODEL_CATALOG_URI="",
        # It would store the current folder's uv project with a model, as that model's needs.
        MLFLOW_UV_AUTO_DETECT="false",
        HF_HUB_DISABLE_TELEMETRY="1",
    )
    if ray_address() is None:
        # Otherwise Ray swaps loopback for the LAN's address and listens on every interface.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
