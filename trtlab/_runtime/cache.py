"""Verdicts of trials, diagnoses and batches, kept between runs by content, target and options.

SQLite makes it safe for several processes and against a kill in mid-write. The cache is only ever a short cut, so
when it cannot be read or written, the work goes on without it.
"""

import contextlib
import functools
import hashlib
import importlib.util
import json
import os
import re
import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trtlab._base.files import own_folder
from trtlab._base.sources import stamp
from trtlab._case.case import Case
from trtlab._graph.model import Model
from trtlab._graph.weights import Array
from trtlab._runtime.capabilities import TargetInfo
from trtlab._runtime.process import library_variables

#: Past this, the oldest entries go.
MAX_BYTES = 64 << 20
SIZE_VARIABLE = "TRTLAB_CACHE_SIZE"
#: The packages whose answers go into what is kept, besides those of the target.
_PACKAGES = ("numpy", "onnx", "onnxruntime", "onnx_shape_inference")
#: A failure in these words may be gone once the machine has room, or its GPU is free. The last is Python's own.
_OF_THE_MOMENT = re.compile(
    r"cuda|illegal (memory|address)|memory|alloc|no space|(?-i:^\w*(Error|Exception): )", re.IGNORECASE | re.MULTILINE
)


def cache_file() -> Path:
    return own_folder("cache") / "trials-1.sqlite"


def surroundings() -> list[object]:
    """What a verdict rests on besides its case and its target."""
    own = (item for item in os.environ.items() if item[0].startswith("TRTLAB_") and item[0] != SIZE_VARIABLE)
    return [_own_stamp(), sorted([*own, *library_variables().items()])]


def package_stamps() -> list[object]:
    return [stamp(spec.origin) for name in _PACKAGES if (spec := importlib.util.find_spec(name)) and spec.origin]


def is_of_the_moment(error: str) -> bool:
    return bool(_OF_THE_MOMENT.search(error))


def content_of(model: Model) -> list[object]:
    """A model's digest is worked out once, and its external data may have been written again since."""
    return [model.digest, [stamp(file) for file in model.own_files]]


@functools.cache
def _own_stamp() -> str:
    """A checkout changes without a new version number."""
    files = (os.path.join(folder, name) for folder, _, names in os.walk(Path(__file__).parents[1]) for name in names)
    stamps = [stamp(file) for file in sorted(files) if file.endswith((".py", ".toml"))]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()


def can_be_kept(case: Case) -> bool:
    """A plugin is a program, whose own files and libraries may change unseen."""
    return not case.settings.plugins


def case_key(case: Case, target: TargetInfo, with_inputs: bool) -> str:
    local_plugins = () if case.target.host else case.settings.plugins
    plugins = [stamp(file) for file in local_plugins]
    facts = [content_of(case.model), case.ranges(), case.settings.to_dict(), case.settings.plugins, plugins]
    digest = hashlib.sha256(json.dumps([*facts, target.to_dict()], sort_keys=True).encode())
    digest.update(feed_key(case.inputs if with_inputs else {}).encode())
    return digest.hexdigest()


def feed_key(feed: Mapping[str, Array]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(feed.items()):
        digest.update(f"{name} {array.shape} {array.dtype}".encode())
        digest.update(repr(array.tolist()).encode() if array.dtype.kind == "O" else array.tobytes())
    return digest.hexdigest()


class TrialCache:
    def __init__(self) -> None:
        self._database: sqlite3.Connection | None = None
        try:
            self._open()
        except sqlite3.OperationalError:  # Locked, read-only, or no room.
            self.close()
        except sqlite3.DatabaseError:  # Damaged.
            self.close()
            with contextlib.suppress(OSError, sqlite3.Error):
                clear()
                self._open()
        except OSError:
            pass

    def _open(self) -> None:
        cache_file().parent.mkdir(parents=True, exist_ok=True)
        self._database = sqlite3.connect(cache_file(), timeout=2, isolation_level=None)
        self._database.execute("PRAGMA synchronous = OFF")
        self._database.execute("CREATE TABLE IF NOT EXISTS trials (key BLOB UNIQUE, verdict TEXT)")

    def get(self, key: str) -> str | None:
        rows = self._execute("SELECT verdict FROM trials WHERE key = ?", _short(key))
        return str(rows[0][0]) if rows else None

    def put(self, key: str, verdict: str) -> None:
        self._execute("INSERT OR REPLACE INTO trials VALUES (?, ?)", _short(key), verdict)
        # SQLite uses freed pages again, so the file stays at about this size.
        if self._used_bytes() > MAX_BYTES:
            self._execute("DELETE FROM trials WHERE rowid <= (SELECT (MIN(rowid) + MAX(rowid)) / 2 FROM trials)")

    def remove(self, key: str) -> None:
        self._execute("DELETE FROM trials WHERE key = ?", _short(key))

    def _used_bytes(self) -> int:
        tables = "pragma_page_count, pragma_freelist_count, pragma_page_size"
        rows = self._execute(f"SELECT (page_count - freelist_count) * page_size FROM {tables}")
        return int(str(rows[0][0])) if rows else 0

    def close(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def _execute(self, statement: str, *values: object) -> list[tuple[object, ...]]:
        with contextlib.suppress(sqlite3.Error):
            if self._database:
                return self._database.execute(statement, values).fetchall()
        return []


def recall_record(key: str) -> Any:
    """None if there is none, or it is damaged."""
    with contextlib.closing(TrialCache()) as cache, contextlib.suppress(ValueError):
        return json.loads(cache.get(key) or "null")
    return None


def keep_record(key: str, record: object) -> None:
    """None takes an earlier record away."""
    with contextlib.closing(TrialCache()) as cache:
        if record is None:
            cache.remove(key)
        else:
            cache.put(key, json.dumps(record))


def _short(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()[:20]


def clear() -> int:
    """Delete the verdicts, and say how many bytes that freed."""
    return delete_files(list(cache_file().parent.glob("trials-*.sqlite*")))


def delete_files(files: Sequence[Path]) -> int:
    """Return how many bytes they held."""
    size = sum(file.stat().st_size for file in files)
    for file in files:
        file.unlink(missing_ok=True)
    return size
