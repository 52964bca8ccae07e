"""The guides to Python, the module, ONNX and MLflow run as written, and their scores agree."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import mlflow
import pytest
from PIL import ExifTags, Image

import kallos
from pipelines.jobs.serve import free_port
from tests.support.guides import GUIDES, blocks_in
from tests.support.pictures import rgb_profile, tinted

pytestmark = pytest.mark.slow


def run_with_only(libraries, code, folder):
    """In a Python that has no other package."""
    folder.mkdir()
    for library in libraries:
        for installed in Path(sysconfig.get_path("purelib")).glob(library):
            (folder / installed.name).symlink_to(installed)
    check = (
        "from importlib.util import find_spec as has; assert not (has('torch') or has('kallos'))"
    )
    done = subprocess.run(
        [sys.executable, "-S", "-c", f"{check}\n{code}"],
        env={"PYTHONPATH": str(folder)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_every_way_of_scoring_agrees(reader, cli, tmp_path, monkeypatch):
    # The guide sets MLflow's address, in this variable too. Until then MLflow must not know it.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")
    mlflow.set_tracking_uri(None)
    tinted(101)[0].resize((333, 190)).save("new.jpg")
    names = reader.follow("python").follow("reward").names
    assert (names["trained"].version, names["trained"].champion) == ("1", True)
    assert f"{names['measured'].metrics['srcc']:.2f}" in Path("report.html").read_text()
    assert names["after"] > names["before"] + 0.01

    reader.follow("mlflow", replace={"5001": str(free_port())})
    (over_rest,) = json.loads(list(reader.printed.values())[-1])["predictions"]

    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    phone = tinted(102)[0].resize((1200, 900))
    phone.save("phone.jpg", exif=exif, icc_profile=rgb_profile("Display P3"))
    reader.follow("onnx", skip=["import"])
    code = dict(blocks_in(GUIDES / "onnx.md"))["python"]
    code += "print(session.run(['score'], {'pixels': pixels_of('phone.jpg')[None]})[0][0])"
    libraries = ("numpy", "numpy.libs", "PIL", "pillow.libs", "onnxruntime")
    first, of_phone = run_with_only(libraries, code, tmp_path / "bare")
    in_onnx, percentile = map(float, first.split())

    (line,) = cli("score", "photos", "new.jpg", "--json").lines
    in_python, (in_pyfunc, of_another) = names["prediction"]["score"], names["predictions"]
    others = [names["before"], in_onnx, in_pyfunc["score"], over_rest["score"], line["score"]]
    assert others == pytest.approx([in_python] * 5, abs=0.01)
    assert abs(of_another["score"] - in_python) > 0.1
    assert percentile == pytest.approx(line["percentile"], abs=0.2)
    assert float(of_phone) == pytest.approx(names["model"].score("phone.jpg")["score"], abs=0.01)


def test_the_shell_guide(reader, tmp_path):
    reader.follow("shell", skip=["--install-completion"])
    script = """
        kallos --install-completion && source ~/.bashrc
        COMP_WORDS=(kallos exp); COMP_CWORD=1; _kallos_completion kallos; echo "${COMPREPLY[@]}"
    """
    own_home = os.environ | {"HOME": str(tmp_path)}
    done = subprocess.run(["bash", "-c", script], env=own_home, capture_output=True, text=True)
    assert sorted(done.stdout.splitlines()[-1].split()) == ["expand", "explain", "export"]


def test_an_unknown_name_is_refused(home):
    with pytest.raises(kallos.errors.Refusal, match="no model or bundle folder named 'nobody'"):
        kallos.load("nobody")
