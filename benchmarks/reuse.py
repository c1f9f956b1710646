"""PYTHON [MODEL NAME:SHAPE,...]: `diagnose`, `profile` and `build`, one after another, beside one cold build.

It needs a GPU. PYTHON has full TensorRT and Polygraphy, and the model is ResNet-18 by default. The start-up of
`diagnose` is the time to import trtlab and to start the library and its builder. The other two need no builder, so
theirs is the shorter time of a diagnosis from the cache. The cold build is Polygraphy's, without its start-up.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
from measure import TRTLAB, measure, row

from make_data import resnet18  # isort: skip

START_UP = """
import sys
from trtlab import diagnose
from trtlab._runtime.capabilities import describe, parse_target
assert not describe(parse_target(sys.argv[1])).cannot_run
"""
COLD_BUILD = """
import sys, time
from polygraphy.backend import trt
keeper = trt.create_network()
started = time.perf_counter()
profile = trt.Profile()
for name, shape in (entry.split(":") for entry in sys.argv[2].split(",")):
    profile.add(name, *[tuple(map(int, shape.split("x")))] * 3)
trt.engine_bytes_from_network(trt.network_from_onnx_path(sys.argv[1]), trt.CreateConfig(profiles=[profile]))
print(time.perf_counter() - started)
"""


def with_other_weights(model):
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) / 2, tensor.name))
    return model


def main(folder, python, source=None, shapes="images:8x3x224x224"):
    model, retrained = folder / "model.onnx", folder / "retrained.onnx"
    onnx.save(onnx.load(source) if source else resnet18(), model)
    onnx.save(with_other_weights(onnx.load(model)), retrained)
    target = ["--target", f"tensorrt@{python}"]
    flags = [*target, *(word for end in ("min", "opt", "max") for word in (f"--{end}-shapes", shapes))]

    def seconds(*words, program=TRTLAB, says=""):
        run = measure([*program, *words], memory=False, TRTLAB_HOME=str(folder / "home"))
        assert run.status == 0 and says in run.output, run.output
        return run.seconds

    # This comes first, since its start, which is not timed, reads the libraries from the disk.
    cold = float(subprocess.check_output([python, "-c", COLD_BUILD, model, shapes]).split()[-1])
    start_up = seconds("-c", START_UP, target[1], program=[sys.executable])
    times = {
        "diagnose": seconds("diagnose", model, *flags),
        "profile": seconds("profile", model, *flags),
        "build": seconds("build", model, *flags, "-o", folder / "model.engine"),
    }
    again = seconds("diagnose", model, *flags, "--json", says='"cached": true')
    start_ups = {"diagnose": start_up, "profile": again, "build": again}
    row("What", "Seconds", "Its start-up", "The rest, in cold builds")
    row("A cold build", cold, "", "1.00")
    for name, took in times.items():
        row(name, took, start_ups[name], f"{(took - start_ups[name]) / cold:.2f}")
    whole, starting = sum(times.values()), sum(start_ups.values())
    row("All three", whole, starting, f"{(whole - starting) / cold:.2f}")
    took = seconds("diagnose", retrained, *flags)
    row("diagnose with other weights", took, start_up, f"{(took - start_up) / cold:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
