"""Listing a folder of images with sidecars on a distant S3:  python -m benchmarks.s3_listing"""

import argparse
import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import boto3

from benchmarks.slow_s3 import delayed
from benchmarks.timing import seconds
from cluster.storage import Location
from pipelines.jobs.inputs import list_inputs

_IMAGES, _DELAY, _TARGET_SECONDS = 5000, 0.03, 15


def main() -> None:
    parser = argparse.ArgumentParser(description="AWS_ENDPOINT_URL names an S3 on this machine.")
    parser.add_argument("bucket")
    parser.add_argument("--ending", default="xmp", help="of the sidecars")
    given, server = parser.parse_args(), os.environ["AWS_ENDPOINT_URL"]
    prefix, client = f"listing-{uuid.uuid4().hex}", boto3.client("s3")
    keys = [f"{prefix}/{n}.{ending}" for n in range(_IMAGES) for ending in ("jpg", given.ending)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: client.put_object(Bucket=given.bucket, Key=key, Body=b"x"), keys))
    folder = Location.of(f"s3://{given.bucket}/{prefix}")
    requests: list[str] = []
    found: list[object] = []
    with delayed(server, _DELAY, requests) as proxy:
        os.environ["AWS_ENDPOINT_URL"] = proxy
        taken = seconds(lambda: found.extend(list_inputs([folder.uri])))
        verdict = "reached" if taken < _TARGET_SECONDS else "MISSED"
        print(f"{len(found)} images in {taken:.1f} s and {len(requests)} requests: {verdict}")
        folder.remove_folder()


if __name__ == "__main__":
    main()
