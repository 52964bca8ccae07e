"""Reading a request's image and comments, within limits and never onto disk."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from kallos.errors import Refusal, TooLarge

# Room for a 50 MP photo saved without compression.
MAX_BODY_BYTES = 160 * 2**20
MAX_COMMENTS = 500
MAX_COMMENT_CHARACTERS = 10_000
_MOST_BYTES_A_CHARACTER = 4
_MOST_SECONDS_OF_SILENCE = 60


@dataclass(frozen=True)
class Upload:
    image: bytes | None
    comments: list[str]


class _InMemoryParser(MultiPartParser):
    # Starlette would move a file past 1 MB to a temporary file. Some are children's work.
    spool_max_size = MAX_BODY_BYTES + 1


async def read_upload(request: Request) -> Upload:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal():
        _check_size(int(declared))
    if not request.headers.get("content-type", "").lower().startswith("multipart/"):
        return Upload(b"".join([chunk async for chunk in _limited(request)]), [])

    parser = _InMemoryParser(
        request.headers,
        _limited(request),
        max_files=MAX_COMMENTS,
        max_fields=MAX_COMMENTS,
        max_part_size=MAX_COMMENT_CHARACTERS * _MOST_BYTES_A_CHARACTER,
    )
    try:
        form = await parser.parse()
    except MultiPartException as error:
        if "maximum" in error.message.lower():
            raise _too_many_words() from error
        raise Refusal(f"the form cannot be read: {error.message}") from error
    if unknown := sorted(set(form) - {"image", "comment"}):
        raise Refusal(f"the form has a field {unknown[0][:40]!r}; it takes `image` and `comment`")
    images = form.getlist("image")
    if len(images) > 1 or not all(isinstance(image, UploadFile) for image in images):
        raise Refusal("send one image a request, as a file")
    comments = [comment for comment in form.getlist("comment") if isinstance(comment, str)]
    if len(comments) < len(form.getlist("comment")):
        raise Refusal("send each comment as text, not as a file")
    if any(len(comment) > MAX_COMMENT_CHARACTERS for comment in comments):
        raise _too_many_words()
    files = [await image.read() for image in images if isinstance(image, UploadFile)]
    return Upload(files[0] if files else None, comments)


async def _limited(request: Request) -> AsyncGenerator[bytes, None]:
    received, chunks = 0, request.stream()
    try:
        # A stalled upload would hold its place in the server for ever.
        while chunk := await asyncio.wait_for(anext(chunks), _MOST_SECONDS_OF_SILENCE):
            _check_size(received := received + len(chunk))
            yield chunk
    except TimeoutError:
        raise Refusal(f"the upload stalled for {_MOST_SECONDS_OF_SILENCE} seconds") from None


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise TooLarge(f"the request is larger than {MAX_BODY_BYTES // 2**20} MiB")


def _too_many_words() -> TooLarge:
    return TooLarge(
        f"a request takes up to {MAX_COMMENTS} comments, of up to "
        f"{MAX_COMMENT_CHARACTERS:,} characters each, and the image as a file"
    )
