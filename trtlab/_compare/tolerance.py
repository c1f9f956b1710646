"""How much relative error a healthy engine may show."""

from trtlab._case.case import Case
from trtlab._graph import precision
from trtlab._graph.operands import QDQ_OPS
from trtlab._runtime.capabilities import TargetInfo

TOLERANCES = {"fp32": 1e-3, "tf32": 1.5e-2, "fp16": 3e-2, "bf16": 1e-1, "quantized": 5e-2}


def default_tolerance(case: Case, target: TargetInfo | None) -> float:
    formats = {"fp32", case.precision} & TOLERANCES.keys() | precision.narrow_types(case.model)
    # TensorRT-RTX rounds as TF32 does, even with that flag cleared.
    if case.options.tf32 or (target and target.library == "tensorrt_rtx"):
        formats.add("tf32")
    if case.model.op_types & QDQ_OPS:
        formats.add("quantized")
    return max(TOLERANCES[name] for name in formats)
