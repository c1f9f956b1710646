"""The large things in the cache: engines, timing caches and reference values. They share one size cap.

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
from typing import Any, Literal, get_args

from trtlab._base.errors import TrtlabError
from trtlab._base.files import own_folder
from trtlab._base.sources import stamp
from trtlab._base.writing import writing
from trtlab._runtime.cache import SIZE_VARIABLE, delete_files, keep_record, recall_record, surroundings
from trtlab._settings.spelling import parse_bytes

_DEFAULT_SIZE = "2G"
Kind = Literal["engine", "timings", "values"]


def folder() -> Path:
    return own_folder("cache") / "engines"


def files(*kinds: Kind) -> list[Path]:
    """Of these kinds, or of all."""
    return [file for kind in kinds or get_args(Kind) for file in folder().glob(f"*.{kind}")]


def room() -> int:
    return parse_bytes(os.environ.get(SIZE_VARIABLE) or _DEFAULT_SIZE, f"size in {SIZE_VARIABLE}")


class StoredFile:
    """The place of one file, and of notes about it. It is known by all the facts that its content rests on."""

    def __init__(self, kind: Kind, *facts: object) -> None:
        name = hashlib.sha256(json.dumps([*facts, surroundings()], sort_keys=True).encode()).hexdigest()[:40]
        self.key, self._file = f"{kind} {name}", folder() / f"{name}.{kind}"
        self._room = room()

    def recall(self) -> tuple[bytes | None, Mapping[str, Any]] | None:
        """The content, or None where a failure was kept; and what was noted with it."""
        if (record := recall_record(self.key)) is None:
            return None
        written, notes = record
        if written is None:
            return None, notes
        with contextlib.suppress(OSError):
            content = self._file.read_bytes()
            if stamp(self._file) == written and _is_own(self._file):
                return content, notes
        return None

    def keep(self, size: int, write: Callable[[Path], object], notes: Mapping[str, Any]) -> None:
        """The cache is only a short cut, so a file that cannot be written is simply not kept."""
        if size > self._room:
            return
        with contextlib.suppress(OSError, TrtlabError):
            folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            _shrink_to(self._room - size)
            with writing(quietly=True) as writer:
                write(writer.partial(self._file))
            self._file.chmod(0o600)
            if written := stamp(self._file):
                keep_record(self.key, [written, notes])

    def keep_bytes(self, content: bytes, notes: Mapping[str, Any]) -> None:
        self.keep(len(content), lambda path: path.write_bytes(content), notes)

    def keep_failure(self, notes: Mapping[str, Any]) -> None:
        keep_record(self.key, [None, notes])

    def forget(self) -> None:
        keep_record(self.key, None)


def _is_own(file: Path) -> bool:
    """On Windows the cache lies in the user's profile, and a file's mode says nothing."""
    places = [file.lstat(), file.parent.stat()] if os.name == "posix" else []
    return all(each.st_uid == os.geteuid() and not each.st_mode & (stat.S_IWGRP | stat.S_IWOTH) for each in places)


def _shrink_to(size: int) -> None:
    """Remove the files that were read or written longest ago."""
    stats = {file: file.stat() for file in files()}
    excess = sum(each.st_size for each in stats.values()) - size
    for file in sorted(stats, key=lambda file: max(stats[file].st_atime_ns, stats[file].st_mtime_ns)):
        if excess <= 0:
            return
        file.unlink(missing_ok=True)
        excess -= stats[file].st_size


def clear() -> int:
    """Delete the files, and say how many bytes that freed."""
    return delete_files(files())
