"""A few lines for writing small ONNX models with the names that PyTorch's exporter would give."""

from collections import Counter
from contextlib import contextmanager

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper


class Builder:
    def __init__(self, seed=0, opset=17):
        self.random = np.random.default_rng(seed)
        self.opset = opset
        self.nodes, self.inputs, self.outputs, self.initializers = [], [], [], []
        self._scope = ""
        self._used = Counter()

    @contextmanager
    def module(self, name):
        outer, self._scope = self._scope, f"{self._scope}/{name}"
        yield
        self._scope = outer

    def _name(self, stem):
        name = f"{self._scope}/{stem}"
        self._used[name] += 1
        return name if self._used[name] == 1 else f"{name}_{self._used[name] - 1}"

    def input(self, name, dims, element=TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, element, dims))
        return name

    def output(self, tensor, name, dims, element=TensorProto.FLOAT):
        for node in self.nodes:
            node.input[:] = [name if read == tensor else read for read in node.input]
            node.output[:] = [name if made == tensor else made for made in node.output]
        self.outputs.append(helper.make_tensor_value_info(name, element, dims))
        return name

    def constant(self, value, stem="const"):
        """Python floats become FP32, and Python ints INT64."""
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray):
            array = array.astype(np.float32)
        name = self._name(stem).strip("/").replace("/", ".")
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def weight(self, *shape, fan_in=None, gain=1.0, stem="weight"):
        values = self.random.standard_normal(shape) * gain / np.sqrt(fan_in or shape[0])
        return self.constant(values.astype(np.float32), stem)

    def op(self, op, *inputs, outputs=1, name=None, domain=None, **attributes):
        """Inputs that are not names become constants."""
        name = self._name(op) if name is None else name
        made = [f"{name or self._name(op)}_output_{at}" for at in range(outputs)]
        reads = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(op, reads, made, name=name, domain=domain, **attributes))
        return made[0] if outputs == 1 else made

    def conv(self, x, channels_in, channels_out, kernel=3, stride=1, rank=2):
        fan_in = channels_in * kernel**rank
        weight = self.weight(channels_out, channels_in, *[kernel] * rank, fan_in=fan_in, gain=1.4)
        bias = self.weight(channels_out, fan_in=100, stem="bias")
        geometry = {"kernel_shape": [kernel] * rank, "strides": [stride] * rank, "pads": [kernel // 2] * 2 * rank}
        return self.op("Conv", x, weight, bias, **geometry)

    def linear(self, x, width_in, width_out, gain=1.0):
        product = self.op("MatMul", x, self.weight(width_in, width_out, gain=gain))
        return self.op("Add", product, self.weight(width_out, fan_in=100, stem="bias"))

    def model(self) -> ModelProto:
        graph = helper.make_graph(self.nodes, "main_graph", self.inputs, self.outputs, self.initializers)
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9, producer_name="trtlab")
