import http.client
import io
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import numpy as np
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import kallos
from serving import uploads
from tests.support.commands import eventually
from tests.support.models import SCORERS
from tests.support.pictures import raw_png, saved

pytestmark = pytest.mark.ray
SERVED = ["mmmb-plus-tiny", "bert-tiny", "aacp-tiny"]
COMMENTS = ["the photo is too dark", "what a wonderful idea"]


@pytest.fixture
def image(zoo):
    return zoo.image_for("quick-tiny").read_bytes()


@pytest.mark.parametrize("recipe", SCORERS)
def test_python_the_command_line_and_http_agree(server, zoo, cli, recipe):
    file, predictor = zoo.image_for(recipe), kallos.load(zoo.bundle(recipe))
    for comments in [COMMENTS, []] if predictor.describe()["reads_image"] else [COMMENTS]:
        expected = predictor.score(file, comments)
        options = [part for comment in comments for part in ("--comment", comment)]
        (line,) = cli("score", zoo.bundle(recipe), file, *options, "--json").lines
        assert line == {"image": str(file)} | expected
        reply = server.ask(recipe, file.read_bytes(), comments).json()
        assert reply.keys() == expected.keys()
        for field in reply.keys() - {"attribute_intervals"}:
            within = 0.5 if "percentile" in field else 1e-3
            assert reply[field] == pytest.approx(expected[field], abs=within)


@pytest.mark.parametrize("recipe", ["captioner-tiny", "mmmb-plus-tiny"])
def test_captions_agree_too(server, zoo, cli, image, recipe):
    (line,) = cli("caption", zoo.bundle(recipe), zoo.image_for(recipe), "--json").lines
    del line["image"]
    assert server.ask(recipe, image, route="caption").json() == line
    assert kallos.load(zoo.bundle(recipe)).caption(image) == line


def test_http_uses_the_bundles_graphs_and_a_row_that_breaks_the_model_fails_alone(
    server, toys, telltale
):
    images = [toys.image_for("nima-tiny", index).read_bytes() for index in range(12)]
    expected = [reply["score"] for reply in map(kallos.load(telltale).score, images)]
    images.insert(5, saved(Image.new("RGB", (64, 64)), "PNG"))
    with ThreadPoolExecutor(len(images)) as threads:
        replies = list(threads.map(lambda image: server.ask("telltale", image), images))
    assert replies.pop(5).status_code == 500
    assert [reply.json()["score"] for reply in replies] == pytest.approx(expected, abs=1e-3)


def test_score_many_answers_in_order_and_each_image_fails_alone(server, toys, telltale):
    images = [toys.image_for("nima-tiny", index).read_bytes() for index in range(27)]
    expected = [reply["score"] for reply in map(kallos.load(telltale).score, images)]
    images.insert(5, saved(Image.new("RGB", (64, 64)), "PNG"))
    images.insert(20, b"<html>")
    form = [("image", ("upload", image)) for image in images]
    replies = server.post("/v1/models/telltale/score-many", files=form).json()
    assert "not a readable image" in replies.pop(20)["error"]
    assert replies.pop(5) == {"error": "the model failed on it: its score is not finite"}
    assert [reply["score"] for reply in replies] == pytest.approx(expected, abs=1e-3)


def test_score_many_takes_comments_and_has_limits(server, image):
    (reply,) = server.ask("mmmb-tiny", image, [*COMMENTS, "wow"], "score-many").json()
    assert reply["comments_used"] == COMMENTS
    assert reply["score"] == pytest.approx(server.ask("mmmb-tiny", image, COMMENTS).json()["score"])
    for route, count, status, cause in [
        ("score-many", uploads.MAX_IMAGES + 1, 413, "500 images"),
        ("score-many", 0, 400, "`image` parts"),
        ("score-many?rater=ann", 1, 400, "knows no raters"),
        ("score", 2, 400, "score-many"),
    ]:
        form = [("comment", (None, "nice light")), *[("image", ("upload", b"x"))] * count]
        reply = server.post(f"/v1/models/quick-tiny/{route}", files=form)
        assert (reply.status_code, cause in reply.json()["detail"]) == (status, True)


def test_explain_answers_with_the_heat_map_that_python_draws(server, zoo):
    image = zoo.image_for("aacp-tiny").read_bytes()
    reply = server.ask("aacp-tiny", image, route="explain?attribute=chaos")
    expected = kallos.load(zoo.bundle("aacp-tiny")).explain(image, "chaos")
    assert reply.headers["content-type"] == "image/png"
    assert np.abs(np.asarray(Image.open(io.BytesIO(reply.content)), int) - expected).mean() < 1


def test_the_raw_image_can_be_the_body_and_a_50_megapixel_photo_passes(server, image):
    as_form = server.ask("quick-tiny", image).json()
    assert server.post("/v1/models/quick-tiny/score", data=image).json() == as_form
    large = saved(Image.open(io.BytesIO(image)).resize((8660, 5774)), "JPEG")
    assert server.ask("quick-tiny", large).status_code == 200


def test_what_is_served_is_listed_and_healthy(server):
    listed = {model["model"]: model["routes"] for model in server.get("/v1/models").json()}
    assert listed["mmmb-plus-tiny"] == ["score", "caption", "explain"]
    assert (listed["bert-tiny"], listed["captioner-tiny"]) == (["score"], ["caption"])
    assert server.get("/healthz", headers={"Authorization": None}).status_code == 200
    assert "//" not in server.get("/docs").text.replace("// ", "")


@pytest.mark.parametrize("header", [None, "Bearer wrong", "Basic abc", "Bearer é"])
def test_without_the_key_nothing_is_answered(server, image, header):
    headers = {"Authorization": header}
    assert server.get("/v1/models", headers=headers).status_code == 401
    assert (
        server.post("/v1/models/quick-tiny/score", data=image, headers=headers).status_code == 401
    )


def test_with_a_third_of_requests_broken_each_gets_its_own_answer(server, zoo, cli, image):
    files = [zoo.image_for("mmmb-tiny", 8 * index) for index in range(60)]
    expected = [
        line["score"] for line in cli("score", zoo.bundle("mmmb-tiny"), *files, "--json").lines
    ]
    broken = [
        (("mmmb-tiny", b""), 400, "empty"),
        (("mmmb-tiny", image[:200]), 400, "truncated"),
        (("mmmb-tiny", b"<html>"), 400, "not a readable image"),
        (("mmmb-tiny", raw_png(20_000, 20_000, 8, b"")), 413, "megapixels"),
        (("nobody", image), 404, "no model 'nobody'"),
    ] * 6
    with ThreadPoolExecutor(16) as threads:
        good, bad = [], []
        for index, file in enumerate(files):
            good.append(threads.submit(server.ask, "mmmb-tiny", file.read_bytes()))
            if index % 2:
                bad.append(threads.submit(server.ask, *broken[index // 2][0]))
    assert [call.result().json()["score"] for call in good] == pytest.approx(expected, abs=0.01)
    for call, (_, status, cause) in zip(bad, broken, strict=True):
        assert (call.result().status_code, cause in call.result().json()["detail"]) == (
            status,
            True,
        )


@pytest.mark.parametrize(
    ("model", "comments", "route", "status", "cause"),
    [
        ("mmmb-tiny", ["nice light"] * (uploads.MAX_COMMENTS + 1), "score", 413, "500 comments"),
        ("mmmb-tiny", ["x" * (uploads.MAX_COMMENT_CHARACTERS + 1)], "score", 413, "10,000"),
        ("bert-tiny", ["8/10"], "score", 400, "no usable comment"),
        ("captioner-tiny", [], "score", 400, "it offers caption"),
        ("aacp-tiny", [], "explain?attribute=joy", 400, "no attribute 'joy'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_their_cause(server, image, model, comments, route, status, cause):
    reply = server.ask(model, image, comments, route)
    assert (reply.status_code, cause in reply.json()["detail"]) == (status, True)


def test_a_path_or_address_is_never_opened_for_a_caller(server, zoo):
    form = {"image": (None, str(zoo.image_for("quick-tiny")))}
    assert server.post("/v1/models/quick-tiny/score", files=form).status_code == 400


def begin_upload(server, size):
    address = urlsplit(server.address)
    connection = socket.create_connection((address.hostname, address.port), timeout=60)
    head = (
        f"POST /v1/models/quick-tiny/score HTTP/1.1\r\nHost: kallos\r\nContent-Length: {size}\r\n"
    )
    connection.sendall(f"{head}Authorization: Bearer {server.key}\r\n\r\n".encode() + b"\0")
    return connection


def test_a_body_past_the_limit_is_refused_before_it_is_sent(server):
    with begin_upload(server, uploads.MAX_BODY_BYTES + 1) as connection:
        (reply := http.client.HTTPResponse(connection)).begin()
        assert reply.status == 413


def test_overload_gets_429_with_retry_after_and_passes(server, image):
    unfinished = [begin_upload(server, 1000) for _ in range(32)]

    def is_full():
        # A probe that overtakes an upload has it turned away, and then frees its own place.
        unfinished.append(begin_upload(server, 1000))
        return server.ask("quick-tiny", image).status_code == 429

    try:
        eventually(is_full, 30)
        assert server.ask("quick-tiny", image).headers["Retry-After"] == "1"
    finally:
        for connection in unfinished:
            connection.close()
    eventually(lambda: server.ask("quick-tiny", image).ok, 30)


def test_large_uploads_are_bounded_in_total_and_leave_room_for_a_photo(server, image):
    large = bytes(10 * 2**20)
    unfinished = []

    def is_full():
        unfinished.append(begin_upload(server, 140 * 2**20))
        return server.ask("quick-tiny", large).status_code == 429

    try:
        eventually(is_full, 5)
        undeclared = server.post("/v1/models/quick-tiny/score", data=iter([large]))
        assert (undeclared.status_code, undeclared.headers["Retry-After"]) == (429, "1")
        assert server.ask("quick-tiny", image).ok
    finally:
        for connection in unfinished:
            connection.close()
    eventually(lambda: server.ask("quick-tiny", large).status_code == 400, 30)


def test_schemathesis_finds_no_server_error(server):
    schema = schemathesis.openapi.from_url(f"{server.address}/openapi.json")
    modes = list(schemathesis.GenerationMode)
    for operation in (found.ok() for found in schema.get_all_operations()):
        for mode in modes if operation.method.upper() == "POST" else modes[:1]:

            @settings(max_examples=30, suppress_health_check=list(HealthCheck))
            @given(operation.as_strategy(generation_mode=mode), st.sampled_from([None, *SERVED]))
            def call(case, name):
                # Random names would all get 404, and test nothing behind it.
                if name and "{name}" in case.path:
                    case.path_parameters = {"name": name}
                assert case.call(headers=dict(server.headers)).status_code < 500

            call()
