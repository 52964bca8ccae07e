"""A network with only loopback, where a deploy file's own ports and host names can be used."""

import contextlib
import ctypes
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.commands import Background

# Each host name stands for this address, which is on loopback too. No route leads out.
HOSTS_ADDRESS = "10.77.0.1"
_CLONE_NEWNET = 0x40000000


class Network:
    def __init__(self, pid, thread):
        self._pid, self._thread = pid, thread

    def start(self, *command, environment, cwd="/"):
        enter = ("nsenter", "--target", self._pid, "--net", "--mount", "env", f"--chdir={cwd}")
        return Background(*enter, *command, environment=environment)

    def run(self, *command, **options):
        with self.start(*command, **options) as running:
            return running.finish()

    def call(self, function, *arguments, **options):
        """On a thread inside the network. It does not know the host names."""
        return self._thread.submit(function, *arguments, **options).result()


@contextlib.contextmanager
def private_network(folder, host_names):
    if not (shutil.which("ip") and shutil.which("nsenter")):
        pytest.skip("needs Linux, with iproute2 and util-linux")
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs root, to make a network namespace")
    hosts = folder / "hosts"
    hosts.write_text(
        f"127.0.0.1 localhost {os.uname().nodename}\n{HOSTS_ADDRESS} {' '.join(host_names)}\n"
    )
    script = f"""
        ip link set lo up; ip address add {HOSTS_ADDRESS} dev lo
        mount --bind {hosts} /etc/hosts; echo ready; exec sleep infinity
    """
    with Background("unshare", "--net", "--mount", "sh", "-ec", script) as holder:
        holder.wait_for("ready")
        pid = holder.process.pid
        with ThreadPoolExecutor(1, initializer=_enter, initargs=(pid,)) as thread:
            yield Network(pid, thread)


def _enter(pid):
    with Path(f"/proc/{pid}/ns/net").open() as namespace:
        assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0
