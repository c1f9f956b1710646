"""A line of a log as the program wrote it, whatever a terminal or a forum has since made of it."""

import re

_COLOURS = re.compile(r"(?:\x1b|\\x1b|\\033|\^\[|\ufffd)\[[\d;]*[A-Za-z]")
_TYPOGRAPHY = str.maketrans(
    {
        "\u201c": '"',
        "\u201d": '"',
        "\u2018": "'",
        "\u2019": "'",
        "\u2192": "->",
        "\u2014": "---",
        "\u2013": "--",
        "\u2026": "...",
        "\u00a0": " ",
        "\u200b": "",
        "\ufeff": "",
    }
)


def clean_line(line: str) -> str:
    return _COLOURS.sub("", line if line.isascii() else line.translate(_TYPOGRAPHY)).rstrip()
