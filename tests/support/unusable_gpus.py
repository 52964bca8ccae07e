"""Machines with a GPU that Ray counts and torch cannot use, as each of the two sees them."""

import os
import platform

import huggingface_hub
import torch
from ray._private import accelerators


def apple_silicon(patch, folder):
    # Made later, the hub's client would look for certificates in macOS's own libraries.
    huggingface_hub.get_session()
    (profiler := folder / "system_profiler").write_text("#!/bin/sh\necho Metal Support: Metal 3\n")
    profiler.chmod(0o755)
    patch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    patch.setattr(platform, "system", lambda: "Darwin")
    patch.setattr(platform, "machine", lambda: "arm64")
    # Ray remembers which kind of GPU it found when it was imported.
    kinds = accelerators.get_accelerator_manager_for_resource
    patch.delattr(kinds, "_resource_name_to_accelerator_manager", raising=False)
    return "it is Apple's"


def old_driver(patch, folder):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040).")

    _one_nvidia_card(patch)
    patch.setattr(torch.cuda, "init", init)
    return "driver on your system is too old"


def old_card(patch, folder):
    _one_nvidia_card(patch)
    patch.setattr(torch.cuda, "init", lambda: None)
    patch.setattr(torch.cuda, "get_device_capability", lambda: (7, 0))
    patch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_100", "compute_120"])
    return "compute capability is 7.0, and this build of torch needs 7.5"


def _one_nvidia_card(patch):
    cards = accelerators.NvidiaGPUAcceleratorManager
    patch.setattr(cards, "get_current_node_num_accelerators", staticmethod(lambda: 1))
    patch.setattr(torch.cuda, "device_count", lambda: 1)
