"""Settling the groups of images that several rows speak of."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from kallos.errors import Refusal
from pipelines.ingest.splits import connected


def check_groups_are_of_images(rows: Iterable[tuple[str, str | None, str | None]]) -> None:
    """From each row's image, rater and group. In a study's table, `group` is often the rater's."""
    of_image, of_rater = defaultdict(set), defaultdict(set)
    for image, rater, group in rows:
        if rater and group:
            of_image[image].add(group)
            of_rater[rater].add(group)
    mixed = next((image for image, groups in of_image.items() if len(groups) > 1), None)
    if mixed is not None and all(len(groups) == 1 for groups in of_rater.values()):
        first, second, *_ = sorted(of_image[mixed])
        raise Refusal(
            f"The group column seems to describe raters: {mixed} is in the groups {first} and "
            f"{second}, and no rater is in two. A group is a set of images that must stay in one "
            "split. To ignore the column, add --column group="
        )


def one_group_each(groups_of_images: Sequence[set[str]]) -> list[str | None]:
    """Groups that share an image become one, under the first of their names."""
    names = sorted(set().union(*groups_of_images))
    number = {name: at for at, name in enumerate(names)}
    links = [(number[min(own)], number[name]) for own in groups_of_images for name in own]
    joined = {names[at]: names[part[0]] for part in connected(len(names), links) for at in part}
    return [joined[min(own)] if own else None for own in groups_of_images]
