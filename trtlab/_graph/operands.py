"""What kind of thing each operator does with its operands."""

import re

from onnx import NodeProto, defs

from trtlab._graph.walk import operand

_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
REDUCE_OPS = frozenset(f"Reduce{kind}" for kind in _REDUCTIONS.split())

#: Operands whose *values* decide the shape of the result.
SHAPE_OPERANDS: dict[str, tuple[int, ...]] = {
    "AffineGrid": (1,),
    "BlackmanWindow": (0,),
    "CenterCropPad": (1,),
    "Col2Im": (1, 2),
    "ConstantOfShape": (0,),
    "DFT": (1,),
    "Expand": (1,),
    "HammingWindow": (0,),
    "HannWindow": (0,),
    "Loop": (0,),
    "MaxUnpool": (2,),
    "OneHot": (1,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (2, 3),
    "Slice": (1, 2, 4),
    "Split": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Upsample": (1,),
}

#: Operands that decide the result's rank or layout, so that an engine must know them when it is built.
CONSTANT_OPERANDS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(REDUCE_OPS, (1,)),
    "CumSum": (1,),
    "DFT": (2,),
    "DequantizeLinear": (2,),
    "Dropout": (2,),
    "Pad": (3,),
    "QuantizeLinear": (2,),
    "STFT": (1, 3),
    "Slice": (3,),
    "Squeeze": (1,),
    "Unsqueeze": (1,),
}


def op_set(names: str) -> frozenset[str]:
    return frozenset(names.split())


MEASURING_OPS = op_set("Shape Size")
CONTROL_FLOW_OPS = op_set("If Loop Scan")
QDQ_OPS = op_set("QuantizeLinear DequantizeLinear")
RANDOM_OPS = op_set("RandomNormal RandomNormalLike RandomUniform RandomUniformLike Bernoulli Multinomial")
#: The size of their result depends on the data itself.
SELECTING_OPS = op_set("NonZero NonMaxSuppression Compress Unique")
#: These leave every value in its place, and only give the tensor another shape.
RESHAPING_OPS = op_set("Flatten Identity Reshape Squeeze Unsqueeze")
#: They rearrange their first input, and compute nothing.
MOVING_OPS = RESHAPING_OPS | op_set("Transpose Slice Expand Tile Split Gather")
#: The arithmetic with which exporters compute shapes.
SHAPE_ARITHMETIC_OPS = MOVING_OPS | op_set(
    "Abs Add And Cast CastLike Ceil Clip Concat CumSum Div Equal Exp Floor Greater GreaterOrEqual Less LessOrEqual "
    "Log Max Min Mod Mul Neg Not Or Pow Reciprocal ReduceMax ReduceMin ReduceProd ReduceSum Round Sqrt Sub Where"
)


def shape_operands(node: NodeProto) -> list[str]:
    positions = SHAPE_OPERANDS.get(node.op_type, ())
    if node.op_type == "Resize" and len(node.input) == 2:  # opset 10 has no `roi`
        positions = (1,)
    return [name for position in positions if (name := operand(node, position))]


def constant_operands(node: NodeProto) -> list[str]:
    return [name for position in CONSTANT_OPERANDS.get(node.op_type, ()) if (name := operand(node, position))]


def op_in_name(node: str) -> str:
    """With no model to ask: exporters name a node after its operator."""
    stem = re.match(r"[A-Za-z]*", node.rpartition("/")[2])
    return stem[0] if stem and defs.has(stem[0]) else ""
