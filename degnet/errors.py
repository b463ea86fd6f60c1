"""The one exception that a user can act on."""

from collections.abc import Iterable


class DegnetError(Exception):
    """A mistake in the input. The message names the file or option, and the remedy."""


def listed(names: Iterable[object], most: int = 12) -> str:
    """Names for a message, cut short when there are many."""
    quoted = [f"'{name}'" for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
