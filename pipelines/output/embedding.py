"""Pictures inside an HTML file."""

import base64
import io

from PIL import Image

from kallos.data import images


def thumbnail(data: bytes, side: int) -> Image.Image:
    picture = images.decode(data, at_least=side)
    picture.thumbnail((side, side))
    # A JPEG's comment would otherwise travel with a page that is passed around.
    picture.info.clear()
    return picture


def embedded(picture: Image.Image, kind: str) -> str:
    file = io.BytesIO()
    picture.save(file, kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
