"""The one path from a file and its comments to what a model sees. It needs no torch."""

from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict

from kallos.data.comments import Cleaning
from kallos.data.rows import Row
from kallos.data.views import View
from kallos.errors import Refusal

# Raise this when the same file would give other pixels: cached features are keyed by it.
VERSION = 1


class Preprocessing(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    # The side of each square of pixels that the model reads, by column.
    image_sizes: dict[str, int] = {}
    # The columns that show only the picture's centre.
    crops: tuple[str, ...] = ()
    # None for a model that reads no comments.
    cleaning: Cleaning | None = None

    @property
    def views(self) -> dict[str, View]:
        return {name: View(size, name in self.crops) for name, size in self.image_sizes.items()}

    def row(self, image: bytes | None, comments: Sequence[str] = ()) -> Row:
        row: Row = {}
        if self.image_sizes:
            if image is None:
                raise Refusal("this model needs an image")
            squares = {view: view.pixels(image) for view in set(self.views.values())}
            row |= {name: squares[view] for name, view in self.views.items()}
        if self.cleaning:
            row["comments"] = "\n".join(self.cleaning.apply(comments))
        return row

    def request(self, image: bytes | None, comments: Sequence[str] = ()) -> Row:
        """A caller's row, which unlike a data set's must give the model something to read."""
        row = self.row(image, comments)
        if not self.image_sizes and not row["comments"]:
            raise Refusal("this model reads only comments, and no usable comment was given")
        return row
