"""What narrownet raises and warns."""

import warnings


class InputError(ValueError):
    """Bad input. The message is one line: the place, the cause and the remedy."""

    def __init__(self, message: str, place: str | None = None) -> None:
        super().__init__(f"{place}: {message}" if place else message)
        self.place = place


class NarrownetWarning(UserWarning):
    """Something that the user should know, and that does not stop the work."""


def warn(message: str) -> None:
    """Issue a `NarrownetWarning`; the command line prints it on standard error."""
    warnings.warn(message, NarrownetWarning, stacklevel=2)


def quoted(text: object, limit: int = 40) -> str:
    """Return a user's text for a message: quoted, on one line, and short."""
    whole = str(text)
    return repr(whole if len(whole) <= limit else whole[:limit] + "...")


class SoundnessError(RuntimeError):
    """A check on narrownet's own work failed. It is a fault of ours, and no verdict is given."""
