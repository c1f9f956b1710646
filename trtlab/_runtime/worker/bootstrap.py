"""The first code in a worker. It imports the rest from source text, since trtlab need not be installed there."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.util
import json
import os
import sys
from typing import IO, Any

PACKAGE = "trtlab_worker"


class _SourceImporter(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = {f"{PACKAGE}.{name}": source for name, source in sources.items()}
        self._sources[PACKAGE] = ""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> Any:
        if fullname not in self._sources:
            return None
        return importlib.util.spec_from_loader(fullname, self, is_package=fullname == PACKAGE)

    def exec_module(self, module: Any) -> None:
        exec(compile(self._sources[module.__name__], f"<{module.__name__}>", "exec"), module.__dict__)


def start(stdin: IO[bytes]) -> None:
    sources = json.loads(stdin.readline())
    # The pipes move to descriptors of their own, so that native code that prints or reads cannot touch them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.meta_path.insert(0, _SourceImporter(sources))
    importlib.import_module(f"{PACKAGE}.serve").serve(requests, replies)


if __name__ == "__main__":
    start(sys.stdin.buffer)
