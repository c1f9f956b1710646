"""Time and peak memory at the usual size and at ten times it, as whole commands. Name parts to run only those."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from measure import TRTLAB, measure, row
from onnx import TensorProto, helper

from graph_builder import Builder  # isort: skip

BARE = """import sys, tensorrt_rtx as trt
logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
builder = trt.Builder(logger)
network = builder.create_network(0)
parser = trt.OnnxParser(network, logger)
if parser.parse_from_file(sys.argv[1]):
    builder.build_serialized_network(network, builder.create_builder_config())"""
SIDE = 2500


def chain(folder, nodes):
    """One path as deep as the graph is large, with a node in the middle that TensorRT lacks."""
    b = Builder()
    x = b.input("x", [1, 9, 9])
    for at in range(nodes - 2):
        x = (
            b.op("Add", x, b.op("Det", x, name="/Det"))
            if at == nodes // 2
            else b.op(("Tanh", "Neg", "Relu")[at % 3], x)
        )
    b.output(b.op("Neg", x), "y", [1, 9, 9])
    onnx.save(b.model(), folder / "model.onnx")
    return folder / "model.onnx"


def heavy(folder, megabytes, faulty):
    b, size = Builder(), SIDE * SIDE * 4
    x, random = b.input("x", [1, SIDE]), np.random.default_rng(0)
    with (folder / "weights").open("wb") as data:
        for at in range(megabytes * 10**6 // size):
            weight = TensorProto(
                name=f"w{at}", data_type=TensorProto.FLOAT, dims=[SIDE, SIDE], data_location=TensorProto.EXTERNAL
            )
            for key, value in (("location", "weights"), ("offset", data.tell()), ("length", size)):
                weight.external_data.add(key=key, value=str(value))
            data.write((random.random(SIDE * SIDE, np.float32) / SIDE).tobytes())
            b.initializers.append(weight)
            x = b.op("MatMul", x, weight.name)
    x = b.op("Add", x, b.op("Det", b.op("Reshape", x, b.constant(np.array([50, 50]))))) if faulty else x
    b.output(x, "y", [1, SIDE])
    onnx.save(b.model(), folder / "model.onnx")
    return folder / "model.onnx"


def log(folder, megabytes):
    lines = "".join(f"[12/01/2026-10:00:00] [V] [TRT] Tactic 0x{n:016x} Time: 0.0{n}\n" for n in range(49))
    with (folder / "build.log").open("w") as file:
        while file.tell() < megabytes * 10**6:
            file.write(
                f"{lines}[12/01/2026-10:00:00] [W] [TRT] Skipping tactic {file.tell()} due to insufficient memory\n"
            )
        file.write("[E] Error Code 10: Internal Error (Could not find any implementation for node /conv.)\n")
    return folder / "build.log"


def engine(folder, layers):
    names = [f"/blocks.{at // 10}/Relu_{at}" for at in range(layers)]
    tensors = [[{"Name": f"t{at}", "Dimensions": [1, 64], "Format/Datatype": "FP32"}] for at in range(layers + 1)]
    described = [
        {
            "Name": name,
            "LayerType": "PointWise",
            "Inputs": tensors[at],
            "Outputs": tensors[at + 1],
            "Metadata": f"[ONNX Layer: {name}]",
        }
        for at, name in enumerate(names)
    ]
    (folder / "layers.json").write_text(json.dumps({"Layers": described}))
    (folder / "profile.json").write_text(
        json.dumps([{"count": 1}, *({"name": name, "averageMs": 0.01} for name in names)])
    )
    nodes = [helper.make_node("Relu", [f"t{at}"], [f"t{at + 1}"], name) for at, name in enumerate(names)]
    ends = [[helper.make_tensor_value_info(f"t{at}", TensorProto.FLOAT, [1, 64])] for at in (0, layers)]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", *ends)), folder / "model.onnx")
    return folder


DRAW = """import sys, trtlab
result = trtlab.profile(f"{sys.argv[1]}/model.onnx", load=[f"{sys.argv[1]}/{n}.json" for n in ("layers", "profile")])
assert "<img" in result._repr_html_()"""
SCAN = "import sys; sum('[E]' in line for line in open(sys.argv[1]))"
LOAD = "import sys, onnx; onnx.checker.check_model(sys.argv[1] + '/model.onnx')"
PYTHON = [sys.executable, "-c"]
DIAGNOSE, REDUCE = ("`diagnose`", [*TRTLAB, "diagnose"], 1), ("`reduce`", [*TRTLAB, "reduce", "-o", "out.onnx"], 0)
PEER = ("peer: bare TensorRT", [*PYTHON, BARE], 0)
#: What is grown and its usual size; how to make it; and each command with the exit status that it must have.
PARTS = {
    "nodes": ("nodes, one refused", 5000, chain, [DIAGNOSE, REDUCE, PEER]),
    "weights": ("MB of weights, healthy", 250, lambda *a: heavy(*a, False), [("`diagnose`", DIAGNOSE[1], 0), PEER]),
    "faulty-weights": ("MB of weights, one node refused", 250, lambda *a: heavy(*a, True), [REDUCE, PEER]),
    "log": (
        "MB of log",
        50,
        log,
        [("`explain`", [*TRTLAB, "explain"], 0), ("peer: a Python loop", [*PYTHON, SCAN], 0)],
    ),
    "layers": (
        "engine layers",
        200,
        engine,
        [("`profile`, with plots", [*PYTHON, DRAW], 0), ("peer: ONNX's checker", [*PYTHON, LOAD], 0)],
    ),
}

if __name__ == "__main__":
    row("Usual size", "Command", "Usual", "Ten times", "Growth in time")
    for part in sys.argv[1:] or PARTS:
        unit, size, make, commands = PARTS[part]
        runs = []
        for factor in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                path = make(Path(folder), size * factor)
                # Whichever goes first pays for writing the file out and for memory that was never touched.
                rounds = [[measure([*command, path]) for _, command, _ in commands] for _ in range(2)]
                runs.append([min(pair, key=lambda run: run.seconds) for pair in zip(*rounds, strict=True)])
        for (name, _, status), *pair in zip(commands, *runs, strict=True):
            assert [run.status for run in pair] == [status, status], (name, pair)
            row(
                f"{size:,} {unit}",
                name,
                *(f"{r.seconds:.1f} s, {r.peak_mib:,.0f} MiB" for r in pair),
                pair[1].seconds / pair[0].seconds,
            )
