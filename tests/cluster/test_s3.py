"""S3 as it is from afar: each request counts, and a policy may deny some."""

import contextlib
import pickle
import uuid

import pytest
from pyarrow import fs

from benchmarks.slow_s3 import delayed
from cluster import storage
from cluster.data.image_files import find_images, read_image
from cluster.storage import Location
from kallos.errors import Refusal
from pipelines.jobs.inputs import list_inputs
from tests.support.pictures import quarters, saved
from tests.support.services import BUCKET, confined_to, s3_client, s3_server

IMAGE = saved(quarters(), "JPEG")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3") / "data") as running:
        yield running


@pytest.fixture
def connect(server, monkeypatch):
    """Takes a policy, and returns the list of requests."""

    def forget_clients():
        storage._patient.cache_clear()
        storage._impatient.cache_clear()

    def through_a_proxy(allows=lambda request: True):
        proxy = stack.enter_context(delayed(server.address, 0, requests := [], allows))
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy)
        forget_clients()
        return requests

    with contextlib.ExitStack() as stack:
        stack.callback(forget_clients)
        yield through_a_proxy


def folder_of(server, files):
    client, prefix = s3_client(server.address), uuid.uuid4().hex
    for name, content in files.items():
        client.put_object(Bucket=BUCKET, Key=f"{prefix}/{name}", Body=content)
    return Location.of(f"s3://{BUCKET}/{prefix}")


@pytest.mark.slow
def test_listing_opens_only_the_files_whose_names_do_not_tell(server, connect):
    files = {"1.jpg": IMAGE, "bare": IMAGE, "notes": b"words", "empty": b""}
    files |= dict.fromkeys(("1.jpg.xmp", "1.XMP", "1.json", "1.txt", "1.nef"), b"beside")
    folder, requests = folder_of(server, files), connect()
    assert [file.name for file in find_images(folder)] == ["1.jpg", "bare"]
    opened = {request.rpartition("/")[2] for request in requests if "?" not in request}
    assert opened == {"bare", "notes", "empty"}


def test_a_forbidden_object_costs_only_itself(server, connect):
    folder = folder_of(server, {"a.jpg": IMAGE, "secret": IMAGE, "secret.jpg": IMAGE})
    connect(lambda request: "/secret" not in request)
    allowed, forbidden = (item.image for item in list_inputs([folder.uri]))
    assert read_image(allowed) == IMAGE
    with pytest.raises(Refusal, match=r"cannot be read.*ACCESS_DENIED"):
        read_image(forbidden)


def test_a_policy_confined_to_a_prefix_allows_a_run_and_nothing_beside_it(connect):
    connect(confined_to("team/kallos"))
    (own := Location.of(f"s3://{BUCKET}/team/kallos")).check_writable()
    # As Ray Train does, in a worker, before it writes a checkpoint.
    pickle.loads(pickle.dumps(own.filesystem)).create_dir((own / "runs/checkpoints").path)
    (file := own / "runs/checkpoints/weights").write(b"weights")
    assert ((own / "runs").files(recursive=True), file.read()) == ([file], b"weights")
    with pytest.raises(Refusal, match=r"team/other cannot be reached.*ACCESS_DENIED"):
        (own.parent / "other").check_writable()


def test_a_tree_is_copied_in_under_that_policy_as_tune_does(connect, tmp_path):
    for number in range(30):
        (trial := tmp_path / f"trial-{number}").mkdir()
        (trial / "error.txt").write_text("failed")
    connect(confined_to("team/kallos"))
    folder = Location.of(f"s3://{BUCKET}/team/kallos/tune")
    filesystem = pickle.loads(pickle.dumps(folder.filesystem_for_trees))
    fs.copy_files(str(tmp_path), folder.path, destination_filesystem=filesystem)
    assert [file.read() for file in folder.files(recursive=True)] == [b"failed"] * 30


def test_storage_that_may_only_be_read_is_refused_at_once(connect):
    connect(lambda request: request.startswith(("GET", "HEAD")))
    with pytest.raises(Refusal, match="cannot be written to"):
        Location.of(f"s3://{BUCKET}/read-only").check_writable()
