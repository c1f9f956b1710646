"""VERSION...: check that NVIDIA's Python bindings of these TensorRT releases have every name that trtlab calls.

The bindings are imported over empty libraries, so this needs Linux and a C compiler, but no GPU. It runs nothing.
"""

import os
import subprocess
import sys
import tempfile

NAMES = {
    "Builder": "create_network create_optimization_profile build_serialized_network",
    "OnnxParser": "parse num_errors get_error",
    "ParserError": "node_name node func desc",
    "INetworkDefinition": "get_input get_output num_inputs num_outputs",
    "ILayer": "metadata get_output num_outputs",
    "ITensor": "is_shape_tensor dtype",
    "IBuilderConfig": "builder_optimization_level add_optimization_profile set_memory_pool_limit",
    "IOptimizationProfile": "set_shape set_shape_input",
    "ICudaEngine": "get_tensor_name get_tensor_mode get_tensor_dtype get_tensor_shape get_tensor_profile_shape "
    "get_tensor_profile_values is_shape_inference_io num_io_tensors num_layers create_execution_context "
    "create_engine_inspector",
    "IExecutionContext": "set_input_shape set_tensor_address get_tensor_shape get_max_output_size execute_async_v3 "
    "profiler",
    "EngineInspector": "execution_context get_engine_information",
    "IPluginRegistry": "load_library",
    "IProfiler": "report_layer_time",
    "NetworkDefinitionCreationFlag": "STRONGLY_TYPED",
    "BuilderFlag": "TF32",
}
#: The worker asks for the first of each pair, and then relies on the second.
IMPLIED = [
    ("BuilderFlag.FP16", "ILayer.set_output_type"),
    ("BuilderFlag.FP16", "BuilderFlag.OBEY_PRECISION_CONSTRAINTS"),
    ("INetworkDefinition.mark_unfused_tensors_as_debug_tensors", "IExecutionContext.unfused_tensors_debug_state"),
]
#: What the bindings link to.
SYMBOLS = (
    "createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL getPluginRegistry "
    "createNvOnnxParser_INTERNAL createNvOnnxParserRefitter_INTERNAL getNvOnnxParserVersion getBuilderPluginRegistry "
    "initLibNvInferPlugins"
)
CHECK = """import tensorrt_bindings as trt
has = lambda name: hasattr(getattr(trt, name.split(".")[0]), name.split(".")[1])
missing = [name for name in {names} if not has(name)] + [b for a, b in {implied} if has(a) and not has(b)]
print(trt.__version__, "lacks", missing or "nothing")
raise SystemExit(bool(missing))"""


def check(version):
    names = [f"{owner}.{member}" for owner, members in NAMES.items() for member in members.split()]
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
        subprocess.run([*pip, f"tensorrt-cu12-bindings=={version}.*"], check=True)
        source = "".join(f"void *{name}() {{ return 0; }}" for name in SYMBOLS.split())
        for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
            file = f"{folder}/lib{library}.so.{version.split('.')[0]}"
            subprocess.run(["cc", "-shared", "-x", "c", "-o", file, "-"], input=source.encode(), check=True)
        script = CHECK.format(names=names, implied=IMPLIED)
        variables = {**os.environ, "PYTHONPATH": folder, "LD_LIBRARY_PATH": folder}
        return subprocess.run([sys.executable, "-c", script], env=variables, check=False).returncode


if __name__ == "__main__":
    sys.exit(max([check(version) for version in sys.argv[1:]]))
