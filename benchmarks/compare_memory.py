"""Peak memory of `trtlab compare` as the activations grow past its budget, beside Polygraphy's mark-all.

With a GPU both compare TensorRT with ONNX Runtime. Without one, trtlab simulates FP16, and Polygraphy runs only its
ONNX Runtime half, which is less work.
"""

import json
import tempfile
from pathlib import Path

import onnx
from measure import POLYGRAPHY, TRTLAB, measure, row

from graph_builder import Builder  # isort: skip

BUDGET_MIB, TENSOR_MIB = 256, 8


def network(tensors):
    b = Builder()
    x = b.input("x", [1, 8, 512, 512])
    for _ in range(tensors // 2):
        x = b.op("Sigmoid", b.conv(x, 8, 8, kernel=1))
    b.output(x, "y", [1, 8, 512, 512])
    return b.model()


if __name__ == "__main__":
    gpu = "run" not in json.loads(measure([*TRTLAB, "doctor", "--json"]).output)["not_run"]
    theirs = ["--onnxrt", "--onnx-outputs", "mark", "all", *(["--trt", "--trt-outputs", "mark", "all"] if gpu else [])]
    row("Activations (MiB)", "trtlab: peak (MiB)", "Seconds", "Polygraphy: peak (MiB)", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        for tensors in (2, 32, 96, 320):
            onnx.save(network(tensors), Path(folder, "model.onnx"))
            ours = measure(
                [*TRTLAB, "compare", "model.onnx", "--precision", "fp32" if gpu else "fp16", "--memory", BUDGET_MIB],
                folder,
            )
            assert ours.status == 0, ours.output
            peer = measure([*POLYGRAPHY, "run", "model.onnx", *theirs], folder)
            row(tensors * TENSOR_MIB, round(ours.peak_mib), ours.seconds, round(peer.peak_mib), peer.seconds)
