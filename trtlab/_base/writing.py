"""The one writer. No output takes the place of a source, is left half written, or replaces a file in silence."""

import glob
import os
import secrets
import shutil
import stat
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from trtlab._base import leftovers, progress
from trtlab._base.errors import InputError, TrtlabError
from trtlab._base.files import PathLike, expanded
from trtlab._base.wording import listing

#: No write takes this many seconds, so an older partial file has no owner.
_ABANDONED_AFTER = 24 * 3600
_may_replace = ContextVar("trtlab_may_replace", default=True)
IS_A_SOURCE = "is one of the files that this work came from, which trtlab never changes. Choose another output name."


def checked_output(output: PathLike, sources: Collection[Path] = ()) -> Path:
    """The path of a file that may be written. Call this before the work too, so that none of that is lost."""
    text, path = os.fspath(output), expanded(output)
    if not text:
        raise InputError("The name of the file to write is empty.")
    if os.path.basename(text) in ("", ".", "..") or os.path.isdir(path):
        raise InputError(f"{text} is a folder. Name the file to write, as in {os.path.join(text, 'NAME')}.")
    try:
        is_plain = stat.S_ISREG(path.stat().st_mode)
    except (FileNotFoundError, NotADirectoryError):
        is_plain = True
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be written: {getattr(error, 'strerror', error)}.") from None
    if not is_plain:
        raise InputError(f"{path} is a pipe or a device. Name a file to write.")
    if is_among(path, sources):
        raise InputError(f"{path} {IS_A_SOURCE}")
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{path} cannot be written: {folder} is not a folder that you may write to.")
    return path


def is_among(path: Path, files: Collection[Path]) -> bool:
    """Under any name: through a link, or through a folder that writing would create, as in `new/../model.onnx`."""
    real = os.path.realpath(path)
    for file in files if os.path.exists(real) else ():
        with suppress(OSError, ValueError):
            if os.path.samefile(real, file):
                return True
    return False


class WouldReplace(TrtlabError):
    def __init__(self, paths: list[Path]) -> None:
        super().__init__(f"{listing(paths, 6)} {'is' if len(paths) == 1 else 'are'} there already.")


@contextmanager
def replacing_nothing() -> Iterator[None]:
    """In the block, a result that would replace or remove a file raises WouldReplace, and writes nothing."""
    token = _may_replace.set(False)
    try:
        yield
    finally:
        _may_replace.reset(token)


class Writer:
    """The files of one result. They take their places together, when ``writing`` ends without an error."""

    def __init__(self, sources: Collection[Path]) -> None:
        self.sources = sources
        self._partials: dict[Path, Path] = {}
        self._to_remove: list[Path] = []
        self._to_name: list[Path] = []
        self._afterwards: list[Callable[[], None]] = []
        #: The file to name in an error.
        self.current: Path | None = None

    def partial(self, output: PathLike) -> Path:
        """Where to write what is to become this file."""
        path = self.current = checked_output(output, self.sources)
        path.parent.mkdir(parents=True, exist_ok=True)
        stem = f".{path.name[:50]}."
        _sweep_partials(path.parent, stem)
        partial = path.with_name(stem + secrets.token_hex(4) + leftovers.PARTIAL_SUFFIX)
        self._partials[path] = partial
        leftovers.track(partial)
        return partial

    def write(self, output: PathLike, content: bytes | str) -> None:
        self.partial(output).write_bytes(content.encode() if isinstance(content, str) else content)

    def remove_stale(self, *paths: Path) -> None:
        """Remove these files of an earlier run, unless they are written now or are sources."""
        self._to_remove += paths

    def name_stale(self, *paths: Path) -> None:
        """Tell the user of files that could pass for part of this result, but may be needed elsewhere."""
        self._to_name += paths

    def afterwards(self, step: Callable[[], None]) -> None:
        """Take this step only once the files are in their places."""
        self._afterwards.append(step)

    def at_risk(self) -> list[Path]:
        """The files that a commit would replace or remove."""
        return [*filter(os.path.lexists, self._partials), *self._stale(self._to_remove)]

    def commit(self) -> list[str]:
        """Put the files in their places, and return what there is to say of those that were there before."""
        links = [path for path in self._partials if os.path.islink(path)]
        replaced = [path for path in self._partials if os.path.lexists(path) and path not in links]
        for path, partial in self._partials.items():
            self.current = path
            with suppress(OSError):  # A file that was private stays so.
                shutil.copymode(path, partial)
            os.replace(partial, path)
        for step in self._afterwards:
            step()
        stale = self._stale(self._to_remove)
        for path in stale:
            with suppress(OSError):  # Then it is named below.
                path.unlink()
        removed, left = [path for path in stale if not os.path.lexists(path)], self._stale([*stale, *self._to_name])
        told = {
            "Replaced": replaced,
            "Replaced the link, and not the file that it led to": links,
            "Removed, as left from an earlier run": removed,
            "Left from an earlier run, and not written now": left,
        }
        return [f"{what}: {listing(paths, 30)}" for what, paths in told.items() if paths]

    def _stale(self, paths: list[Path]) -> list[Path]:
        present = (path for path in dict.fromkeys(paths) if os.path.isfile(path) and path not in self._partials)
        return [path for path in present if not is_among(path, self.sources)]

    def discard(self) -> None:
        for partial in self._partials.values():
            leftovers.discard(partial)


@contextmanager
def writing(sources: Collection[Path] = (), quietly: bool = False) -> Iterator[Writer]:
    """``sources`` are the files that the result was read from. ``quietly`` is for trtlab's own records."""
    writer = Writer(sources)
    try:
        yield writer
        if not quietly and not _may_replace.get() and (at_risk := writer.at_risk()):
            raise WouldReplace(at_risk)
        notices = writer.commit()
    except OSError as error:
        raise TrtlabError(f"{writer.current} could not be written: {error.strerror or error}.") from error
    finally:
        writer.discard()
    for notice in () if quietly else notices:
        progress.notify(notice)


def write_whole(output: PathLike, content: bytes | str, sources: Collection[Path] = ()) -> Path:
    with writing(sources) as writer:
        writer.write(output, content)
    return expanded(output)


def _sweep_partials(folder: Path, stem: str) -> None:
    """A restart or a new container empties the scratch folder, and with it the list of partial files."""
    for old in folder.glob(glob.escape(stem) + "[0-9a-f]" * 8 + leftovers.PARTIAL_SUFFIX):
        with suppress(OSError):
            if time.time() - old.stat().st_mtime > _ABANDONED_AFTER:
                old.unlink()
