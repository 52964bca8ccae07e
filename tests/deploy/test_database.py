import pytest

pytestmark = pytest.mark.slow
_LOG_A_FILE = (
    "from cluster.tracking import Run; Run.create('direct', 'a').log_document('a.json', {})"
)


def test_with_a_database_as_the_tracking_uri_artifacts_go_to_storage(site, tmp_path):
    uri = f"postgresql://mlflow:{site.shell['POSTGRES_PASSWORD']}@postgres/mlflow"
    (current := tmp_path / "current").mkdir()
    variables = (f"MLFLOW_TRACKING_URI={uri}", f"KALLOS_STORAGE={tmp_path / 'storage'}")
    outcome = site.run("env", *variables, "python", "-c", _LOG_A_FILE, cwd=current)
    assert outcome.code == 0, outcome.err
    assert list((tmp_path / "storage").glob("artifacts/direct/*/artifacts/a.json"))
    assert not [file for file in current.rglob("*") if file.is_file()]
