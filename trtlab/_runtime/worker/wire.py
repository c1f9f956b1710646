"""Messages between trtlab and a worker: JSON, followed by the bytes and arrays that it refers to. No pickle."""

from __future__ import annotations

import json
import struct
from typing import IO, Any

import numpy as np

#: The worker's first bytes. Whatever a start-up script printed before them is skipped.
GREETING = b"\ntrtlab-worker-1\n"
#: Written to standard error after each request, so that native output can be matched to its request.
END_OF_OUTPUT = "\x1etrtlab-end-of-output"
_LENGTH = struct.Struct("<Q")


class Opaque:
    """An array of a type that plain NumPy lacks, such as bfloat16, held as unsigned integers of its width."""

    def __init__(self, bits: Any, dtype: str) -> None:
        self.bits = bits
        self.dtype = dtype


def send(stream: IO[bytes], message: dict[str, Any]) -> None:
    blobs: list[Any] = []

    def refer(value: Any) -> dict[str, Any]:
        if isinstance(value, (bytes, memoryview)):
            blobs.append(value)
            return {"__blob__": len(blobs) - 1}
        if isinstance(value, Opaque):
            return {**refer(value.bits), "opaque": value.dtype}
        array = np.asarray(value)
        if array.dtype.kind in "OU":
            return {"__strings__": [str(item) for item in array.flat], "shape": array.shape}
        if array.dtype.isbuiltin != 1 and array.dtype.type.__module__ != "numpy":
            return refer(Opaque(array.view(f"u{array.dtype.itemsize}"), array.dtype.name))
        blobs.append(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return {"__blob__": len(blobs) - 1, "dtype": array.dtype.name, "shape": array.shape}

    header = json.dumps(message, default=refer).encode()
    stream.write(_LENGTH.pack(len(blobs)))
    for blob in (*blobs, header):
        stream.write(_LENGTH.pack(len(blob)))
        stream.write(blob)
    stream.flush()
    blobs.clear()  # `refer` is in a reference cycle, which would keep the tensors until the next collection.


def receive(stream: IO[bytes]) -> dict[str, Any]:
    """Raises EOFError when the other side has gone."""

    def exactly(size: int) -> bytes:
        data = stream.read(size)
        if len(data) < size:
            raise EOFError
        return data

    def number() -> int:
        return int(_LENGTH.unpack(exactly(_LENGTH.size))[0])

    def restore(item: dict[str, Any]) -> Any:
        if isinstance(item.get("__strings__"), list):
            return np.array(item["__strings__"], dtype=object).reshape(item["shape"])
        if not isinstance(item.get("__blob__"), int):
            return item
        if "dtype" not in item:
            return blobs[item["__blob__"]]
        array = np.frombuffer(blobs[item["__blob__"]], item["dtype"]).reshape(item["shape"])
        return Opaque(array, item["opaque"]) if "opaque" in item else array

    blobs = [exactly(number()) for _ in range(number())]
    message: dict[str, Any] = json.loads(exactly(number()), object_hook=restore)
    return message
