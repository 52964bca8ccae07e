"""`quick` on stored features, on a distant S3 and on disk:  python -m benchmarks.s3_training"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from benchmarks.scaling import write_table
from benchmarks.slow_s3 import delayed
from benchmarks.timing import medians_in_turn
from cluster.storage import Location

_ROWS, _DELAY, _MOST_RATIO = 5000, 0.03, 2
# An encoder that costs next to nothing, so that nothing hides the requests.
_SETTINGS = ("model.encoder=timm/test_resnet", "model.pretrained=false", "model.image_size=32")


def main() -> None:
    parser = argparse.ArgumentParser(description="AWS_ENDPOINT_URL names an S3 on this machine.")
    parser.add_argument("bucket")
    on_s3 = f"s3://{parser.parse_args().bucket}/training-{uuid.uuid4().hex}"
    requests: list[str] = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        delayed(os.environ["AWS_ENDPOINT_URL"], _DELAY, requests) as proxy,
    ):

        def kallos(place: str, *arguments: object) -> None:
            home = Path(scratch, "home-s3" if place == on_s3 else "home-disk")
            own = {"KALLOS_HOME": str(home), "KALLOS_STORAGE": place, "AWS_ENDPOINT_URL": proxy}
            own |= {"MLFLOW_TRACKING_URI": "", "RAY_ADDRESS": "local"}
            command = [sys.executable, "-m", "pipelines", *map(str, arguments)]
            subprocess.run(command, env=os.environ | own, check=True)

        def train(place: str) -> None:
            requests.clear()
            options = (f"--set={setting}" for setting in _SETTINGS)
            kallos(place, "train", "--data", f"{place}/set", "--name", "quick", *options)

        table, places = write_table(images := Path(scratch, "images"), _ROWS), (scratch, on_s3)
        for place in places:
            kallos(place, "ingest", table, "--images", images, "--out", f"{place}/set")
            train(place)
        disk, s3 = medians_in_turn(3, *(functools.partial(train, place) for place in places))
    verdict = "reached" if s3 / disk <= _MOST_RATIO else "MISSED"
    print(
        f"Disk {disk:.1f} s. S3 {s3:.1f} s and {len(requests)} requests: {s3 / disk:.2f}, {verdict}"
    )
    Location.of(on_s3).remove_folder()


if __name__ == "__main__":
    main()
