"""The session behind its API. The model's advice is given by hand here."""

import io
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image

from cluster.storage import Location
from pipelines.rating.folder import Folder
from pipelines.rating.messages import Advice
from pipelines.rating.server import build_app
from pipelines.rating.session import RANDOM_SHARE, Session
from tests.support.local import read_csv
from tests.support.pictures import HEIC, quarters, saved


@pytest.fixture
def sit(tmp_path, open_table):
    def start(key=None, **options):
        folder = Folder(Location.of(tmp_path / "photos"))
        session = Session(folder.files, open_table(**options), seed=0)
        model = SimpleNamespace(problem=None, ranked=lambda most: session.order[:most])
        app = build_app(folder, session, model, key)
        return session, TestClient(app, "http://127.0.0.1:8100", client=("127.0.0.1", 1))

    return start


def current(client):
    return next(iter(client.get("/api/state").json()["questions"]), None)


def answer(client, value, **options):
    return client.post(
        "/api/answer", json={"question": current(client)["id"], "value": value}, **options
    )


def names_asked(session):
    while session.waiting:
        yield [Path(file).name for file in session.waiting[0].images]
        session.answer(session.waiting[0].id, 1)


def test_an_answer_counts_once_and_only_for_the_question_shown(photos, sit, tmp_path):
    photos(5)
    _, client = sit()
    first, second, _ = client.get("/api/state").json()["questions"]

    def post(path, question, **more):
        return client.post(f"/api/{path}", json={"question": question["id"], **more}).status_code

    assert [post("answer", first, value=bad) for bad in (0, 6, 2.5, "nan")] == [400] * 4
    assert post("answer", second, value=3) == 409
    assert [post("answer", first, value=value) for value in (4, 4, 5)] == [200, 200, 409]
    assert post("answer", second, value=None) == 200
    assert [row["score"] for row in read_csv(tmp_path / "ratings.csv")] == ["4"]
    assert [post("undo", question) for question in (second, second, first)] == [200, 409, 200]
    assert post("answer", first, value=4) == 409
    assert current(client)["images"] == first["images"]
    assert read_csv(tmp_path / "ratings.csv") == []


def test_the_models_plan_is_followed_but_for_the_random_share(photos, sit, tmp_path):
    photos(60)
    session, _ = sit()
    session.take(Advice(plan=[(file,) for file in reversed(session.order)]))
    for _ in range(24):
        session.answer(session.waiting[0].id, 3)
    rows = read_csv(tmp_path / "ratings.csv")
    for picked, order, share in ("random", 1, RANDOM_SHARE), ("model", -1, 1 - RANDOM_SHARE):
        names = [str(tmp_path / row["image"]) for row in rows if row["picked"] == picked]
        assert names == session.order[::order][: round(24 * share)]


def test_each_rater_is_asked_everything_once_over_several_sittings(photos, sit):
    photos(5)
    (first, _), everything = sit(rater="ann", pairs=True), 5 * 4 // 2
    before = [pair for pair, _ in zip(names_asked(first), range(4), strict=False)]
    after = list(names_asked(sit(rater="ann", pairs=True)[0]))
    assert len(set(map(frozenset, before + after))) == len(before + after) == everything
    assert len(list(names_asked(sit(rater="bo", pairs=True)[0]))) == everything


def test_a_copy_of_a_rated_picture_is_not_asked_about(photos, sit):
    photos(6)
    session, _ = sit()
    session.take(Advice(pictures=dict.fromkeys([session.order[0], session.order[4]], "same")))
    assert len(list(names_asked(session))) == 5


def test_images_shown_as_best_come_last_and_test_nothing(photos, sit, tmp_path):
    photos(16)
    session, client = sit()
    on_screen = current(client)["images"][0]["name"]
    best = {image["name"] for image in client.post("/api/best").json()["best"]}
    asked = [name for (name,) in names_asked(session)]
    assert asked[0] == on_screen and set(asked[4:]) == best
    picked = [row["picked"] for row in read_csv(tmp_path / "ratings.csv")]
    assert picked == ["random"] * 4 + ["model"] * 12


def test_only_sound_images_inside_the_folder_are_served(photos, sit, tmp_path):
    folder = photos(0)
    (tmp_path / "private").mkdir()
    for file in tmp_path / "private" / "secret.png", folder / "swapped.png":
        quarters().save(file)
    (folder / "link.png").symlink_to(tmp_path / "private" / "secret.png")
    (folder / "linked").symlink_to(tmp_path / "private")
    (folder / "loop").symlink_to(folder)
    os.mkfifo(folder / "pipe.jpg")
    (folder / "phone.heic").write_bytes(HEIC)
    quarters().save(folder / "scan.tiff")
    (folder / "same.tiff").symlink_to("scan.tiff")
    (folder / "cut.jpg").write_bytes(saved(quarters(), "JPEG")[:700])
    session, client = sit()
    (folder / "swapped.png").unlink()
    (folder / "swapped.png").symlink_to(tmp_path / "private" / "secret.png")

    replies = [client.get(f"/api/images/{number}") for number in range(-1, 5)]
    assert [reply.status_code for reply in replies] == [404, 410, 200, 200, 410, 404]
    for reply in replies[2:4]:
        shown = Image.open(io.BytesIO(reply.content), formats=["JPEG"])
        assert np.abs(np.int16(shown) - np.int16(quarters())).mean() < 6
    assert sorted(names_asked(session)) == [["phone.heic"], ["same.tiff"]]
    assert client.get("/page/%2e%2e/server.py").status_code == 404


def test_only_its_own_page_or_the_key_may_read_and_write(photos, sit, tmp_path):
    photos(3)
    _, client = sit()
    for headers in {"Origin": "http://other.example"}, {"Host": "other.example"}:
        assert answer(client, 1, headers=headers).status_code == 403
    assert client.get("/api/images/0", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert "frame-ancestors 'none'" in client.get("/").headers["content-security-policy"]
    assert client.post("/api/register", json={"name": "x" * 5000}).status_code == 413
    assert not (tmp_path / "ratings.csv").exists()

    _, client = sit(key="made-up")
    codes = [client.get(path).status_code for path in ("/", "/api/state", "/api/images/0")]
    assert codes == [200, 401, 401]
    client.headers["Authorization"] = "Bearer made-up"
    assert answer(client, 1).status_code == 200
