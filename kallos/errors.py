"""The errors that a user can mend."""


class Refusal(ValueError):
    """A mistake in the input. The message names the cause and is shown without a traceback."""


class TooLarge(Refusal):
    """Input past a stated limit."""


def check_format_version(what: str, found: object, supported: int) -> None:
    if not isinstance(found, int) or found < 1:
        raise Refusal(f"{what} has no valid format_version.")
    if found > supported:
        raise Refusal(
            f"{what} has format version {found}, and this Kallos reads up to version {supported}. "
            "Upgrade Kallos to open it."
        )
