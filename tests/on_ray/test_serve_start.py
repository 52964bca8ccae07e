"""What may go wrong between the command `serve` and its first reply."""

import socket

import pytest

from pipelines.jobs.serve import free_port
from tests.support.commands import start_kallos

pytestmark = pytest.mark.ray


def test_the_port_is_held_while_ray_starts_and_a_lack_of_room_is_a_refusal(toys, home):
    options = ("--port", port := free_port(), "--set=gpu_share=1", "--set=max_replicas=999")
    with start_kallos(
        "serve", toys.bundle("quick-tiny"), *options, "--set=min_replicas=999"
    ) as command:
        command.wait_for("Starting Ray")
        # Ray's processes bind many ports of the system's choosing, and could be given this one.
        with pytest.raises(OSError, match="in use"):
            socket.create_server(("127.0.0.1", port)).close()
        outcome = command.finish()
    assert "Serving needs 999 GPUs" in outcome.err
    assert "Traceback" not in outcome.err
