"""Fetching pretrained parts, and describing them so that a bundle can rebuild them offline."""

import contextlib
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kallos.errors import Refusal
from kallos.tasks.context import Part

TIMM = "timm/"


@contextlib.contextmanager
def fetching(name: str) -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise Refusal(f"The pretrained model {name!r} could not be loaded: {cause}") from error


def current_revision(name: str) -> str | None:
    """The commit that a hub name now stands for, or without a network the one that is cached."""
    from huggingface_hub import hf_hub_download

    with fetching(name):
        repository, file = name, "config.json"
        if name.startswith(TIMM):
            # timm fetches only the weights, so no other file is sure to be cached.
            repository, file = timm_repository(name), "model.safetensors"
        return Path(hf_hub_download(repository, file)).parent.name if repository else None


def options_for(part: Part) -> dict[str, Any]:
    """For `from_pretrained`. Without a network, it would retry each optional file for 23 s."""
    return {"revision": part.hub_revision, "local_files_only": part.kind != "hub" or is_offline()}


@functools.cache
def is_offline() -> bool:
    import requests
    from huggingface_hub import constants

    try:
        if not constants.HF_HUB_OFFLINE:
            requests.head(constants.ENDPOINT, timeout=10)
    except requests.exceptions.SSLError:
        return False  # It answers. The hub's client has its own settings for certificates.
    except requests.RequestException:
        return True
    return constants.HF_HUB_OFFLINE


def timm_repository(name: str) -> str:
    """The hub repository of a timm model's weights. Empty for the few that have none."""
    import timm

    config = timm.get_pretrained_cfg(name.removeprefix(TIMM))
    return (config and config.hf_hub_id) or ""


def describe_config(config: Any) -> dict[str, Any]:
    fields = json.loads(config.to_json_string(use_diff=False))
    # The name may be a path on the machine that trained.
    return {key: value for key, value in fields.items() if key != "_name_or_path"}


def rebuild_config(fields: dict[str, Any]) -> Any:
    from transformers import AutoConfig

    return AutoConfig.for_model(**fields)


def refuse_missing_weights(name: str, missing: list[str]) -> None:
    """transformers fills in absent weights at random, and only logs it."""
    if missing:
        raise Refusal(f"The pretrained model {name!r} has no weights for {sorted(missing)[0]}.")
