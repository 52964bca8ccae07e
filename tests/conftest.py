import os
import shutil
import tempfile

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

from cluster import environment, tracking

# Before Ray, MLflow or boto3 is imported: the tests must not touch the developer's own services.
for name in list(os.environ):
    if name.startswith(("KALLOS_", "MLFLOW_", "AWS_", "RAY_")):
        del os.environ[name]
_home = tempfile.TemporaryDirectory(prefix="kallos-tests-")
os.environ.update(
    KALLOS_HOME=_home.name,
    AWS_ACCESS_KEY_ID="made-up-key",
    AWS_SECRET_ACCESS_KEY="made-up-secret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
)
environment.keep_libraries_private()

hypothesis_settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
hypothesis_settings.load_profile("seeded")

pytest_plugins = [
    "tests.support.models",
    "tests.support.commands",
    "tests.support.services",
    "tests.support.guides",
    "tests.support.browser",
]


@pytest.fixture(scope="session")
def empty_registry(tmp_path_factory):
    """MLflow takes over a second to make its tables, so each test copies these."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KALLOS_HOME", str(folder := tmp_path_factory.mktemp("empty")))
        tracking.client().search_experiments()
        tracking.client().search_registered_models()
    return folder / "mlflow.db"


@pytest.fixture
def home(tmp_path, monkeypatch, empty_registry):
    """An empty registry and storage."""
    (folder := tmp_path / "home").mkdir()
    shutil.copy(empty_registry, folder)
    monkeypatch.setenv("KALLOS_HOME", str(folder))
    return folder


def pytest_collection_modifyitems(items):
    """`make test-fast` leaves out what starts Ray, or trains on pretrained encoders."""
    for item in items:
        if item.get_closest_marker("ray") or "zoo" in item.fixturenames:
            item.add_marker(pytest.mark.slow)
