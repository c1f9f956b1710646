"""Engines that were built here, kept so that the next command on the same case need not build again.

Loading an engine runs its code. So a file is loaded only if it is this user's, nobody else can write it, and it has
the very stamp that it had when trtlab wrote it. A copy from another machine has a new one.
"""

import contextlib
import hashlib
import json
import os
import stat
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trtlab._base.errors import TrtlabError
from trtlab._base.files import own_folder
from trtlab._base.sources import stamp
from trtlab._base.writing import writing
from trtlab._runtime.cache import SIZE_VARIABLE, delete_files, keep_record, recall_record, surroundings
from trtlab._settings.spelling import parse_bytes

_DEFAULT_SIZE = "2G"


def engine_folder() -> Path:
    return own_folder("cache") / "engines"


def engine_files() -> list[Path]:
    return list(engine_folder().glob("*.engine"))


def room() -> int:
    return parse_bytes(os.environ.get(SIZE_VARIABLE) or _DEFAULT_SIZE, f"size in {SIZE_VARIABLE}")


class StoredBuild:
    """The place of one build's engine and log. It is known by all that went into the build."""

    def __init__(self, *facts: object) -> None:
        name = hashlib.sha256(json.dumps([*facts, surroundings()], sort_keys=True).encode()).hexdigest()[:40]
        self._key, self._file = f"engine {name}", engine_folder() / f"{name}.engine"
        self._room = room()

    def recall(self) -> tuple[bytes | None, Mapping[str, Any]] | None:
        """The engine, or None for a build that failed; and what was noted with it."""
        if (record := recall_record(self._key)) is None:
            return None
        written, notes = record
        if written is None:
            return None, notes
        with contextlib.suppress(OSError):
            serialized = self._file.read_bytes()
            if stamp(self._file) == written and _is_own(self._file):
                return serialized, notes
        return None

    def keep(self, size: int, write: Callable[[Path], object], notes: Mapping[str, Any]) -> None:
        """The cache is only a short cut, so an engine that cannot be written is simply not kept."""
        if size > self._room:
            return
        with contextlib.suppress(OSError, TrtlabError):
            engine_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            _shrink_to(self._room - size)
            with writing(quietly=True) as writer:
                write(writer.partial(self._file))
            self._file.chmod(0o600)
            if written := stamp(self._file):
                keep_record(self._key, [written, notes])

    def keep_failure(self, notes: Mapping[str, Any]) -> None:
        keep_record(self._key, [None, notes])

    def forget(self) -> None:
        keep_record(self._key, None)


def _is_own(file: Path) -> bool:
    """On Windows the cache lies in the user's profile, and a file's mode says nothing."""
    places = [file.lstat(), file.parent.stat()] if os.name == "posix" else []
    return all(each.st_uid == os.geteuid() and not each.st_mode & (stat.S_IWGRP | stat.S_IWOTH) for each in places)


def _shrink_to(size: int) -> None:
    """Remove the engines that were read or written longest ago."""
    files = {file: file.stat() for file in engine_files()}
    excess = sum(each.st_size for each in files.values()) - size
    for file in sorted(files, key=lambda file: max(files[file].st_atime_ns, files[file].st_mtime_ns)):
        if excess <= 0:
            return
        file.unlink(missing_ok=True)
        excess -= files[file].st_size


def clear() -> int:
    """Delete the engines, and say how many bytes that freed."""
    return delete_files(engine_files())
