"""Reading a request's images and comments, within limits and never onto disk."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass

from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from kallos.errors import Refusal, TooLarge

# Room for a 50 MP photo saved without compression.
MAX_BODY_BYTES = 160 * 2**20
MAX_IMAGES = 500
MAX_COMMENTS = 500
MAX_COMMENT_CHARACTERS = 10_000
_MOST_BYTES_A_CHARACTER = 4
_MOST_SECONDS_OF_SILENCE = 60


@dataclass(frozen=True)
class Upload:
    images: list[bytes]
    comments: list[str]

    @property
    def image(self) -> bytes | None:
        if len(self.images) > 1:
            raise Refusal("send one image a request, or several to score-many")
        return self.images[0] if self.images else None


class _InMemoryParser(MultiPartParser):
    # Starlette would move a file past 1 MB to a temporary file. Some are children's work.
    spool_max_size = MAX_BODY_BYTES + 1


async def read_upload(request: Request, reserve: Callable[[int], None]) -> Upload:
    """`reserve` is told each size that the body reaches, before it is held, and may refuse."""

    def make_room(size: int) -> None:
        if size > MAX_BODY_BYTES:
            raise TooLarge(f"the request is larger than {MAX_BODY_BYTES // 2**20} MiB")
        reserve(size)

    declared = request.headers.get("content-length", "")
    if declared.isdecimal():
        make_room(int(declared))
    chunks = _limited(request, make_room)
    if not request.headers.get("content-type", "").lower().startswith("multipart/"):
        return Upload([b"".join([chunk async for chunk in chunks])], [])

    parser = _InMemoryParser(
        request.headers,
        chunks,
        max_files=MAX_IMAGES,
        max_fields=MAX_COMMENTS,
        max_part_size=MAX_COMMENT_CHARACTERS * _MOST_BYTES_A_CHARACTER,
    )
    try:
        form = await parser.parse()
    except MultiPartException as error:
        if "many files" in error.message:
            raise TooLarge(f"a request takes up to {MAX_IMAGES} images") from error
        if "maximum" in error.message.lower():
            raise _too_many_words() from error
        raise Refusal(f"the form cannot be read: {error.message}") from error
    try:
        return await _from_form(form)
    finally:
        await form.close()


async def _from_form(form: FormData) -> Upload:
    if unknown := sorted(set(form) - {"image", "comment"}):
        raise Refusal(f"the form has a field {unknown[0][:40]!r}; it takes `image` and `comment`")
    # The form at /docs sends an empty text where no file was chosen.
    images = [image for image in form.getlist("image") if image != ""]
    files = [image for image in images if isinstance(image, UploadFile)]
    if len(files) < len(images):
        raise Refusal("send each image as a file")
    comments = [comment for comment in form.getlist("comment") if isinstance(comment, str)]
    if len(comments) < len(form.getlist("comment")):
        raise Refusal("send each comment as text, not as a file")
    if any(len(comment) > MAX_COMMENT_CHARACTERS for comment in comments):
        raise _too_many_words()
    return Upload([await file.read() for file in files], comments)


async def _limited(
    request: Request, make_room: Callable[[int], None]
) -> AsyncGenerator[bytes, None]:
    received, chunks = 0, request.stream()
    while True:
        try:
            # A stalled upload would hold its place in the server for ever.
            async with asyncio.timeout(_MOST_SECONDS_OF_SILENCE):
                chunk = await anext(chunks)
        except TimeoutError:
            raise Refusal(f"the upload stalled for {_MOST_SECONDS_OF_SILENCE} seconds") from None
        if not chunk:
            return
        make_room(received := received + len(chunk))
        yield chunk


def _too_many_words() -> TooLarge:
    return TooLarge(
        f"a request takes up to {MAX_COMMENTS} comments, of up to "
        f"{MAX_COMMENT_CHARACTERS:,} characters each, and the image as a file"
    )
