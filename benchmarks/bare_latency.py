"""MODEL ENGINE SHAPES: build an engine and time it with nothing but TensorRT and CUDA events."""

import ctypes
import glob
import importlib
import importlib.util
import json
import math
import statistics
import sys
import time

trt = importlib.import_module("tensorrt" if importlib.util.find_spec("tensorrt") else "tensorrt_rtx")
wheels = (file for folder in sys.path for file in glob.glob(f"{folder}/nvidia/*/lib/libcudart.so*"))
cuda = ctypes.CDLL(next(wheels, "libcudart.so"))
model, engine_file, spec = sys.argv[1:]
shapes = {name: tuple(map(int, dims.split("x"))) for name, dims in (entry.split(":") for entry in spec.split(","))}

logger = trt.Logger(trt.Logger.ERROR)
builder = trt.Builder(logger)
network = builder.create_network(1 if trt.__version__.startswith("8.") else 0)
parser = trt.OnnxParser(network, logger)
assert parser.parse_from_file(model)
config, profile = builder.create_builder_config(), builder.create_optimization_profile()
config.profiling_verbosity, config.builder_optimization_level = trt.ProfilingVerbosity.DETAILED, 0
for name, shape in shapes.items():
    profile.set_shape(name, shape, shape, shape)
config.add_optimization_profile(profile)
serialized = builder.build_serialized_network(network, config)
with open(engine_file, "wb") as file:
    file.write(serialized)

runtime = trt.Runtime(logger)
engine = runtime.deserialize_cuda_engine(serialized)
context = engine.create_execution_context()
for name, shape in shapes.items():
    context.set_input_shape(name, shape)
for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
    buffer, size = ctypes.c_void_p(), ctypes.c_size_t(8 * math.prod(context.get_tensor_shape(name)))
    cuda.cudaMalloc(ctypes.byref(buffer), size)
    cuda.cudaMemset(buffer, 0, size)
    context.set_tensor_address(name, buffer.value)
stream, start, end, elapsed = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_float()
cuda.cudaStreamCreate(ctypes.byref(stream))
cuda.cudaEventCreate(ctypes.byref(start))
cuda.cudaEventCreate(ctypes.byref(end))


def once():
    cuda.cudaEventRecord(start, stream)
    context.execute_async_v3(stream.value)
    cuda.cudaEventRecord(end, stream)
    cuda.cudaEventSynchronize(end)
    cuda.cudaEventElapsedTime(ctypes.byref(elapsed), start, end)
    return elapsed.value


once()
warm = time.monotonic() + 0.5
while time.monotonic() < warm:
    once()
print(json.dumps({"median_ms": statistics.median(once() for _ in range(500)), "layers": engine.num_layers}))
