"""A replica's device, without Ray Serve around it."""

import asyncio
from types import SimpleNamespace

import pytest
import torch
from fastapi import HTTPException

from serving import replica
from serving.api import Api


def test_a_replica_with_no_share_of_a_working_gpu_stays_off_it(toys, monkeypatch):
    bundle = toys.bundle("quick-tiny")
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (12, 0))
    assert replica._device(has_gpu_share=True) == "cuda"
    device = replica._device(has_gpu_share=False)
    assert replica.load_warm(bundle, torch.get_num_threads(), device).task.device.type == "cpu"


def test_a_device_that_no_longer_computes_fails_the_health_check():
    """The meta device stands in for it: no value can be read from either."""
    held = SimpleNamespace(device="cpu")
    model = SimpleNamespace(ask=lambda method: getattr(replica.ModelReplica, method)(held))
    api = Api({"photos": model}, None, 1)
    assert asyncio.run(api.health()) == {"status": "ok"}
    held.device = "meta"
    with pytest.raises(HTTPException, match="503: the device of photos has failed"):
        asyncio.run(api.health())
