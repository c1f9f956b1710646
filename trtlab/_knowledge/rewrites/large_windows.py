"""Pooling over a window that is too large for TensorRT, one axis at a time.

A maximum of maxima, a mean of means and a norm of norms are those of the whole window, with padding too.
"""

import math

from onnx import NodeProto

from trtlab._graph import walk
from trtlab._graph.operands import op_set
from trtlab._knowledge.releases.limits import POOL_WINDOW_LIMIT
from trtlab._knowledge.rewrites import windows
from trtlab._knowledge.rewrites.declined import Declined, Unrelated
from trtlab._knowledge.rewrites.editor import Editor
from trtlab._knowledge.rewrites.rewrite import Rewrite, each_node


def _reduced(e: Editor, node: NodeProto, data: str, axis: int) -> str:
    if node.op_type != "LpPool":
        return e.op("ReduceMax" if node.op_type == "MaxPool" else "ReduceMean", data, axes=[axis])
    power, like = walk.attribute(node, "p", 2), node.input[0]
    if not power:
        raise Declined("`p` is 0, for which there is no norm.")
    total = e.op("ReduceSum", e.op("Pow", e.op("Abs", data), e.number(power, like)), axes=[axis])
    return e.op("Pow", total, e.number(1 / power, like))


def _pooled(e: Editor, node: NodeProto, data: str, at: int, size: int, stride: int, pads: tuple[int, int]) -> str:
    """Along one spatial axis."""
    rank = len(walk.attribute(node, "kernel_shape"))
    if at and at == rank - 1:
        # TensorRT-RTX 1.6 reads beyond its memory for a long window on the last axis, and not for one on the first.
        swap = [0, 1, at + 2, *range(3, at + 2), 2]
        return e.op("Transpose", _pooled(e, node, e.op("Transpose", data, perm=swap), 0, size, stride, pads), perm=swap)

    def only_here(value: int, elsewhere: int) -> list[int]:
        return [value if axis == at else elsewhere for axis in range(rank)]

    geometry = {
        "kernel_shape": only_here(size, 1),
        "strides": only_here(stride, 1),
        "pads": only_here(pads[0], 0) + only_here(pads[1], 0),
    }
    return e.again(node, data, outputs=1, auto_pad=None, dilations=None, **geometry)[0]


def _in_blocks(e: Editor, node: NodeProto, data: str, at: int, size: int, stride: int, pads: tuple[int, int]) -> str:
    """A window that is too long even alone: first in blocks of which every window holds a whole number."""
    common = math.gcd(size, stride)
    blocks = [block for block in range(2, min(common + 1, POOL_WINDOW_LIMIT)) if common % block == 0]
    if any(pads) or walk.attribute(node, "ceil_mode") or not blocks or size // blocks[-1] >= POOL_WINDOW_LIMIT:
        raise Declined(
            f"The window is {size:,} long on one axis. That is covered only where it is the one window on that axis, "
            "or has no padding and shares a factor with its stride."
        )
    block = blocks[-1]
    return _pooled(e, node, _pooled(e, node, data, at, block, block, pads), at, size // block, stride // block, pads)


def _by_axis(e: Editor, node: NodeProto) -> str:
    result, kernel = node.input[0], walk.attribute(node, "kernel_shape")
    if not walk.is_standard(node) or math.prod(kernel) < POOL_WINDOW_LIMIT:
        raise Unrelated(f"It is for a window of {POOL_WINDOW_LIMIT:,} elements or more, and this one is smaller.")
    if any(name in e.graph.outputs or e.graph.consumers(name) for name in node.output[1:] if name):
        raise Declined("The indices of so large a window are not covered.")
    rank = len(kernel)
    if e.rank(result) != rank + 2:
        raise Declined(f"The window's rank is {rank}, which the rank of {result} does not match.")
    strides, dilations, all_pads = windows.geometry(e, node, rank)
    if set(dilations) != {1}:
        raise Declined("So large a window is covered only without dilations.")
    for at, (size, stride, length) in enumerate(zip(kernel, strides, e.dims(result)[2:], strict=True)):
        pads, slack = (all_pads[at], all_pads[rank + at]), 1 if walk.attribute(node, "ceil_mode") else stride
        is_only_window = isinstance(length, int) and size <= length < size + slack and not any(pads)
        if is_only_window:
            covered = result if length == size else e.op("Slice", result, [0], [size], [at + 2])
            result = _reduced(e, node, covered, at + 2)
        else:
            result = (_pooled if size < POOL_WINDOW_LIMIT else _in_blocks)(e, node, result, at, size, stride, pads)
    return result


REWRITE = Rewrite(
    "pool-by-axis",
    "Pool a very large window one axis at a time",
    "Use `mean` or `amax` for a whole map. Otherwise pool with a `(k, 1)` window, and then with a `(1, k)` one.",
    each_node(_by_axis),
    ops=op_set("AveragePool LpPool MaxPool"),
)
