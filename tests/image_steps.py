"""Run the Dockerfile's steps in a bare Debian root, where there is no Docker engine.

    sudo debootstrap --variant=minbase --include=ca-certificates,python3-venv bookworm ROOT
    sudo unshare --mount .venv/bin/python -m tests.image_steps ROOT

Debian's Python stands in for the base image's. Afterwards the root is checked as the image's user.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.deploy_files import dockerfile_steps, image_environment

PROJECT = Path(__file__).parents[1]
# Like the base image, it gives `python`, `pip` and Python's headers, and no compiler.
_BASE = """
python3 -m venv /usr/local && apt-get update -qq && cd /tmp
apt-get download -qq libpython3.11-dev && dpkg -x libpython3.11-dev*.deb /
"""
_CHECKS = """
test "$(id -u):$HOME" = "1000:$(getent passwd kallos | cut -d: -f6)"
pip check
for program in ray mlflow serve wget rsync ssh; do command -v $program; done
python -c 'import sqlalchemy; sqlalchemy.create_engine("postgresql://mlflow@postgres/mlflow")'
python -c '
from triton.runtime.build import compile_module_from_src
source = "#include <Python.h>\\nstatic PyModuleDef m = {PyModuleDef_HEAD_INIT, \\"probe\\"};\\n"
compile_module_from_src(source + "PyMODINIT_FUNC PyInit_probe(void) { return PyModule_Create(&m); }", "probe")'
table=$(python -c 'from kallos.synthetic.photos import *; print(write_photos(Path("photos"), 40))')
python -m pipelines train quick-tiny --data "$table" --name photos \
    --set model.encoder=timm/test_resnet --set model.pretrained=false
kallos score photos photos/images
"""  # noqa: E501


def main(root: Path) -> None:
    for folder in ("/proc", "/dev"):
        subprocess.run(["mount", "--rbind", folder, f"{root}{folder}"], check=True)
    variables = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
    variables |= {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
    user, folder = "root", "/"

    def run(script: str) -> None:
        shell = ("sh", "-ec", f"cd {folder}\n{script}")
        subprocess.run(["chroot", f"--userspec={user}", root, *shell], env=variables, check=True)

    run(_BASE)
    for instruction, argument in dockerfile_steps():
        print(f"{instruction} {argument}", flush=True)
        match instruction:
            case "RUN":
                run(argument)
            case "COPY":
                *sources, destination = shlex.split(argument)
                for source in sources:
                    _copy(PROJECT / source, Path(f"{root}{folder}", destination))
            case "WORKDIR":
                Path(f"{root}{(folder := argument)}").mkdir(exist_ok=True)
            case "USER":
                user = argument
            case "ENV":
                variables |= image_environment()
            case _:
                assert instruction == "FROM", f"{instruction} is not understood here"
    run(_CHECKS)
    print("Every step and check has passed.")


def _copy(source: Path, destination: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, destination, ignore=shutil.ignore_patterns("__pycache__", "deploy"))
    else:
        shutil.copy(source, destination)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
