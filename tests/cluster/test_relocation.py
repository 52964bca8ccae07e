import shutil
from pathlib import Path

import pytest

from cluster import registry
from tests.support.local import register

MODEL = Path(__file__).parents[1] / "fixtures" / "format-1" / "quick"


def files_in(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_home_has_its_models_and_keeps_to_itself(
    home, tmp_path, monkeypatch, carry
):
    registry.crown(register(MODEL, "photos", tmp_path))
    carry(home, elsewhere := tmp_path / "100% élse where")
    before = files_in(home)
    monkeypatch.setenv("KALLOS_HOME", str(elsewhere))
    assert registry.bundle_of("photos").is_relative_to(elsewhere)
    assert (registry.bundle_of("photos") / "weights.safetensors").is_file()
    assert register(MODEL, "photos", tmp_path).bundle().is_relative_to(elsewhere)
    assert files_in(home) == before


def test_another_storage_leaves_the_models_where_they_are(home, tmp_path, monkeypatch):
    registry.crown(register(MODEL, "photos", tmp_path))
    shutil.copy(home / "mlflow.db", tmp_path)
    monkeypatch.setenv("KALLOS_HOME", str(tmp_path))
    monkeypatch.setenv("KALLOS_STORAGE", str(tmp_path / "new"))
    assert registry.bundle_of("photos").is_relative_to(home)
