"""The errors that users are meant to see."""

from collections.abc import Iterable


class TrtlabError(Exception):
    """The job could not be done. The message says why, and what to try."""


class InputError(TrtlabError, ValueError):
    """An argument is malformed, or a file cannot be read."""


def listing(names: Iterable[object], limit: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    items = [str(name) for name in names]
    more = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(name: str, limit: int) -> str:
    """On one line, and cut from the front, where names are most alike."""
    name = "".join(char if char.isprintable() else " " for char in name)
    return name if len(name) <= limit else f"\u2026{name[1 - limit :]}"
