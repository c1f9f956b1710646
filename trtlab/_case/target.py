"""Where a case is tried: a library, a Python interpreter and a device."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from trtlab._base.errors import InputError

_LIBRARIES = {
    "auto": "auto",
    "rtx": "tensorrt_rtx",
    "tensorrt_rtx": "tensorrt_rtx",
    "tensorrt-rtx": "tensorrt_rtx",
    "trt": "tensorrt",
    "tensorrt": "tensorrt",
}
_SPELLING = re.compile(rf"(?P<library>{'|'.join(_LIBRARIES)})(?::(?P<device>\d+))?(?:@(?P<place>.+))?", re.IGNORECASE)


@dataclass(frozen=True)
class Target:
    #: "auto" is ``tensorrt`` where that is installed and has a GPU, and ``tensorrt_rtx`` elsewhere.
    library: str = "auto"
    #: None is the Python that runs trtlab.
    python: str | None = None
    device: int = 0

    def __str__(self) -> str:
        return self.library + (f":{self.device}" if self.device else "") + (f"@{self.python}" if self.python else "")


def parse_target(spec: "str | os.PathLike[str] | Target | None") -> Target:
    """Read ``LIBRARY[:DEVICE][@PYTHON]``, or a bare ``PYTHON``."""
    if spec is None or isinstance(spec, Target):
        return spec or Target()
    text = os.fspath(spec).strip()
    match = _SPELLING.fullmatch(text)
    if not match:
        return Target(python=_interpreter(text))
    python = _interpreter(match["place"]) if match["place"] else None
    return Target(_LIBRARIES[match["library"].lower()], python, int(match["device"] or 0))


def _interpreter(place: str) -> str:
    path = Path(place).expanduser()
    in_environment = [path / "bin" / "python", path / "Scripts" / "python.exe", path / "python.exe"]
    for candidate in in_environment if path.is_dir() else [path if os.path.dirname(place) else place]:
        if found := shutil.which(str(candidate)):
            # Not resolved: a virtual environment's Python is a link, and must be started by that name.
            return os.path.abspath(found)
    raise InputError(
        f"The target {place!r} is neither a library (rtx, tensorrt) nor a Python interpreter or environment. "
        "Write LIBRARY[:DEVICE][@PYTHON], as in tensorrt@/opt/trt8/bin/python."
    )
