"""ONNX Runtime's results, kept where computing them took long. Another precision or library has the same reference."""

import io
import time

import numpy as np

from trtlab._graph.model import Model
from trtlab._graph.weights import Array
from trtlab._runtime.cache import content_of, feed_key, package_stamps
from trtlab._runtime.file_store import StoredFile
from trtlab._runtime.reference import Feed, run_reference

#: A quicker run is not worth the room that an engine could have.
_WORTH_KEEPING_SECONDS = 0.5
_MAX_BYTES = 64 << 20


def recall_or_run(model: Model, feed: Feed, timeout: float) -> dict[str, Array]:
    """What ``run_reference`` gives."""
    feed = {name: feed[name] for name in model.input_types if name in feed}
    stored = StoredFile("values", content_of(model), feed_key(feed), package_stamps())
    content, notes = stored.recall() or (None, {})
    if content:
        return dict(zip(notes["names"], np.load(io.BytesIO(content)).values(), strict=True))
    started = time.monotonic()
    values = run_reference(model, feed, timeout)
    size = sum(value.nbytes for value in values.values())
    # NumPy's format would pickle strings, and loses the types that NumPy lacks.
    is_plain = all(value.dtype.isbuiltin == 1 and value.dtype.kind != "O" for value in values.values())
    if is_plain and size <= _MAX_BYTES and time.monotonic() - started > _WORTH_KEEPING_SECONDS:
        # Not compressed, which would take longer than the run did.
        np.savez(buffer := io.BytesIO(), *values.values())
        stored.keep_bytes(buffer.getvalue(), {"names": list(values)})
    return values
