"""TensorRT-RTX's own verdict, with no trtlab and no Polygraphy: one JSON request a line in, the failing stage out."""

import json
import os
import sys

import tensorrt_rtx as trt


class Silent(trt.ILogger):
    def __init__(self):
        trt.ILogger.__init__(self)

    def log(self, severity, message):
        pass


def failing_stage(logger, path, shapes, values):
    builder = trt.Builder(logger)
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(path):
        return "parse"
    profile, config = builder.create_optimization_profile(), builder.create_builder_config()
    for name, corners in shapes.items():
        profile.set_shape(name, *corners)
    for name, corners in values.items():
        profile.set_shape_input(name, *corners)
    config.add_optimization_profile(profile)
    return None if builder.build_serialized_network(network, config) else "build"


if __name__ == "__main__":
    answers, logger = os.fdopen(os.dup(1), "w"), Silent()
    os.dup2(2, 1)
    trt.init_libnvinfer_plugins(logger, "")
    keeps_the_kernels_loaded = trt.Builder(logger)
    for line in sys.stdin:
        print(json.dumps(failing_stage(logger, *json.loads(line))), file=answers, flush=True)
