"""The same labels, written in each form that Kallos reads. Images are PNG bytes by name."""

import io
import json
import tarfile

import pandas as pd
import pyarrow as pa
from PIL import Image, PngImagePlugin
from pyarrow import parquet

from tests.support.pictures import saved


def distinct(number, xmp=None):
    info = PngImagePlugin.PngInfo()
    if xmp:
        info.add_itxt("XML:com.adobe.xmp", xmp)
    return saved(Image.new("RGB", (8, 8), tuple(number.to_bytes(3))), "PNG", pnginfo=info)


def xmp(attributes="", elements=""):
    return (
        '<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description '
        'xmlns:xmp="http://ns.adobe.com/xap/1.0/" '
        f'xmlns:xmpDM="http://ns.adobe.com/xmp/1.0/DynamicMedia/" {attributes}>{elements}'
        '</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>'
    )


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def as_tar(files):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for name, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            (member := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return file.getvalue()


def as_parquet(records, metadata=None):
    table = pa.Table.from_pylist(records).replace_schema_metadata(metadata)
    parquet.write_table(table, file := io.BytesIO(), row_group_size=5)
    return file.getvalue()


def as_csv(records):
    return pd.DataFrame(records).to_csv(index=False)


def containers(images, records):
    """By form, the files of a folder that holds `records`, each of which names its `image`."""
    inside = [r | {"image": {"bytes": images[r["image"]], "path": r["image"]}} for r in records]
    described = [{"file_name" if k == "image" else k: v for k, v in r.items()} for r in records]
    samples = [
        {f"s{n}.png": images[record["image"]], f"s{n}.json": json.dumps(record)}
        for n, record in enumerate(records)
    ]
    halves = (samples[::2], samples[1::2])
    return {
        "parquet": {"data/train-0.parquet": as_parquet(inside)},
        "bare bytes": {
            "a.parquet": as_parquet([r | {"image": images[r["image"]]} for r in records])
        },
        "tars": {
            f"{number}.tar": as_tar({name: data for own in half for name, data in own.items()})
            for number, half in enumerate(halves)
        },
        "metadata.csv": images | {"metadata.csv": as_csv(described)},
        "metadata.jsonl": images | {"metadata.jsonl": "\n".join(map(json.dumps, described))},
    }


def label_studio(records):
    """Its full JSON export, with one task for each record."""
    tasks = [
        {
            "id": number,
            "data": {"image": f"/data/upload/1/0123abcd-{record['image']}"},
            "annotations": [
                {
                    "id": number,
                    "completed_by": record["rater"],
                    "result": [{"from_name": "stars", "value": {"rating": record["score"]}}],
                },
                {"id": -1, "completed_by": "skipper", "was_cancelled": True, "result": []},
            ],
        }
        for number, record in enumerate(records)
    ]
    return json.dumps(tasks)
