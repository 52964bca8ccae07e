"""Containers on S3, choices through Ray Train, and a rater's score over HTTP."""

import itertools

import pytest
import requests

import kallos
from pipelines.jobs.serve import free_port
from tests.support.commands import start_kallos
from tests.support.label_forms import as_csv, as_parquet, containers, write_files
from tests.support.local import Local, ingest
from tests.support.models import RANDOM_ENCODER
from tests.support.pictures import saved, tinted

pytestmark = pytest.mark.ray
IMAGES = {f"{n}.png": saved(tinted(n)[0], "PNG") for n in range(18)}
REDNESS = {name: tinted(n)[1] for n, name in enumerate(IMAGES)}


def test_tars_on_s3_are_scored_on_a_cluster(team, toys):
    records = [{"image": name, "id": f"photo {name}"} for name in IMAGES]
    for name, content in containers(IMAGES, records)["tars"].items():
        team.write(f"shards/{name}", content)
    model = kallos.load(bundle := toys.bundle("quick-tiny"))
    lines = team.run("score", bundle, "s3://kallos/shards", "--json").lines
    expected = {r["id"]: model.score(IMAGES[r["image"]])["score"] for r in records}
    assert {line["id"]: line["score"] for line in lines} == pytest.approx(expected, abs=1e-3)


def test_choices_in_parquet_on_s3_train_by_gradient(team):
    names = list(IMAGES)
    rows = [
        {"image_a": IMAGES[a], "image_b": IMAGES[b], "split": split}
        | {"winner": "a" if REDNESS[a] > REDNESS[b] else "b"}
        for split, own in (("train", names[:12]), ("val", names[12:]))
        for a, b in itertools.combinations(own, 2)
    ]
    team.write("pairs.parquet", as_parquet(rows))
    settings = [f"--set={k}={v}" for k, v in (RANDOM_ENCODER | {"train.epochs": 1}).items()]
    data = ("--data", "s3://kallos/pairs.parquet", "--name", "chosen", "--json")
    metrics = team.run("train", "nima-tiny", *settings, *data).json["metrics"]
    # Six images are in fifteen pairs.
    right = 15 * metrics["pair_accuracy"]
    assert (metrics["rows"], right) == (6, pytest.approx(round(right)))
    assert not [key for key in team.keys("storage/unpacking/") if not key.endswith("/")]


def test_http_scores_for_a_rater_and_lists_the_known_ones(tmp_path, home):
    table = as_csv(
        {"image": name, "rater": who, "score": round(base + 4 * red)}
        for name, red in REDNESS.items()
        for who, base in (("ann", 1), ("bo", 4))
    )
    dataset = ingest(write_files(tmp_path, IMAGES | {"t.csv": table}) / "t.csv", tmp_path / "set")
    bundle = Local.of("quick-tiny", dataset, RANDOM_ENCODER).save(tmp_path / "taste", "taste")
    model, image, port = kallos.load(bundle), IMAGES["0.png"], free_port()
    with start_kallos("serve", bundle, "--port", port) as server:
        server.wait_for("Ctrl-C")
        address = f"http://127.0.0.1:{port}/v1/models/taste/score"
        for who in None, "ann", "bo":
            reply = requests.post(address, image, params={"rater": who}, timeout=60).json()
            expected = pytest.approx(model.score(image, rater=who)["score"], abs=1e-3)
            assert (reply["score"], reply.get("rater")) == (expected, who)
        refused = requests.post(address, image, params={"rater": "eve"}, timeout=60)
        assert (refused.status_code, "ann, bo" in refused.json()["detail"]) == (400, True)
