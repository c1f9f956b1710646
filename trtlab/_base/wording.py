"""Putting names, counts and commands into messages."""

import shlex
import subprocess
import sys
from collections.abc import Iterable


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


def command_line(words: Iterable[str]) -> str:
    """Quoted for this system's shell."""
    return subprocess.list2cmdline(list(words)) if sys.platform == "win32" else shlex.join(words)


def printable(text: str) -> str:
    """A name from a file must not move the cursor or recolour the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)
