"""The hook through which every result shows itself."""

import importlib

from trtlab._views import text
from trtlab._views.blocks import Page
from trtlab._views.pages.common import page

#: Each investigation's pages are loaded with its first result, so that one command does not import them all.
_PAGES = {"_diagnose": "diagnosis"}


def page_of(subject: object) -> Page:
    if module := _PAGES.get(type(subject).__module__.split(".")[1]):
        importlib.import_module(f"trtlab._views.pages.{module}")
    return page(subject)


def as_text(subject: object) -> str:
    return "\n".join(line for line, _ in text.lines(page_of(subject))).strip("\n")


def as_html(subject: object) -> str:
    from trtlab._views import html

    return html.render(page_of(subject))
