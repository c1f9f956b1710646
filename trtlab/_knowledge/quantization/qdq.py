"""Writing explicit Q/DQ in the form that every TensorRT from 8 on takes, and fuses into its layers.

Scales are symmetric, one for each activation and one for each output channel of an INT8 weight. A weight stays in
float behind its own pair, which the builder folds, and a bias gets none. Nodes and tensors keep their names.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from trtlab._graph import metadata, weights
from trtlab._graph.editing import prune
from trtlab._graph.model import Model
from trtlab._graph.names import Names
from trtlab._graph.weights import Array
from trtlab._knowledge.quantization.layers import Format, WeightedLayer, weight_of

#: The largest code, and the codes' type.
FORMATS = {"int8": (127.0, np.dtype(np.int8)), "fp8": (448.0, np.dtype(ml_dtypes.float8_e4m3fn))}
#: TensorRT takes only positive scales, and FP16 has few digits below this one.
_LEAST_SCALE = {"float32": 1e-12, "float16": 1e-6, "bfloat16": 1e-12}
_FIRST_IR_WITH_FP8 = 9


@dataclass(frozen=True)
class ActivationRange:
    #: The magnitude that gets the largest code.
    limit: float
    #: What each channel is divided by first. The weights that read it are multiplied by the same.
    smoothing: Array | None = None


class QdqWriter:
    """Makes the model with any choice of its layers quantized. Their scales and weights are worked out once."""

    def __init__(
        self, model: Model, layers: Sequence[WeightedLayer], ranges: Mapping[str, ActivationRange], to: Format
    ) -> None:
        """``layers`` may come from the FP32 original of a ``model`` whose other nodes are in 16 bits."""
        self._model, self._ranges, self._to = model, ranges, to
        self._names = Names([*model.graph.maker, *model.graph.by_name, *model.graph.initializers, *model.graph.inputs])
        self._stored: list[TensorProto] = []
        self._chains: dict[tuple[str, str, str], list[NodeProto]] = {}
        #: For each layer, its weight as the pair gives it back.
        self._rounded: dict[str, str] = {}
        #: For each layer: the node, the position of its input, and the nodes that make what it reads there instead.
        self._edits: dict[str, list[tuple[str, int, list[NodeProto]]]] = {}
        for layer in layers:
            self._edits[layer.node] = self._edits_for(layer)
            if weights.spill(self._stored):  # A message frees its memory only when it is dropped.
                self._stored = [TensorProto.FromString(each.SerializeToString()) for each in self._stored]

    def model(self, quantized: Collection[str], folded: bool = False) -> Model:
        """``folded`` is for a simulation: the weights are rounded already, which spares doing it for every sample."""
        edits: dict[str, list[tuple[int, list[NodeProto]]]] = {}
        for reader, position, chain in (edit for layer in quantized for edit in self._edits[layer]):
            edits.setdefault(reader, []).append((position, chain))
        proto, placed = self._model.copy_proto(), set[str]()
        del proto.graph.node[:]
        for node in self._model.graph.nodes:
            for _, chain in edits.get(node.name, ()):
                proto.graph.node.extend(each for each in chain if each.name not in placed)
                placed.update(each.name for each in chain)
            proto.graph.node.append(node)
            for position, chain in edits.get(node.name, ()):
                proto.graph.node[-1].input[position] = chain[-1].output[0]
            if folded and node.name in edits and node.name in self._rounded:
                proto.graph.node[-1].input[1] = self._rounded[node.name]
        proto.graph.initializer.extend(self._stored)
        proto.ir_version = max(proto.ir_version, _FIRST_IR_WITH_FP8 if self._to == "fp8" else 4)
        prune(proto.graph, inputs_too=False)
        return self._model.derive(ModelProto.FromString(proto.SerializeToString()))

    def _edits_for(self, layer: WeightedLayer) -> list[tuple[str, int, list[NodeProto]]]:
        nodes, smoothing = self._model.graph.by_name, self._ranges[layer.data].smoothing
        node, weight = nodes[layer.node], weight_of(self._model, layer.node)
        assert weight is not None
        edits = [
            (node.name, 0, self._for_activation(node, 0, layer.data, weight.dtype)),
            (node.name, 1, self._for_weight(node, weight, layer.output_axis, smoothing)),
        ]
        if layer.residual and layer.residual[1] in self._ranges:
            add, skipped = nodes[layer.residual[0]], layer.residual[1]
            # A Cast stands in between where the two are in different precisions, and then nothing is fused anyway.
            if skipped in add.input and self._model.quick_types[skipped].dtype == weight.dtype:
                position = list(add.input).index(skipped)
                edits.append((add.name, position, self._for_activation(add, position, skipped, weight.dtype)))
        return edits

    def _for_activation(self, node: NodeProto, position: int, calibrated: str, dtype: np.dtype) -> list[NodeProto]:
        """Readers of one tensor share its pair."""
        source, found = node.input[position], self._ranges[calibrated]
        if (key := (source, calibrated, dtype.name)) not in self._chains:
            chain = []
            if found.smoothing is not None:
                factors = self._store(f"{source}/smoothing", found.smoothing.astype(dtype))
                # TensorRT 8.6 merges a Mul with a scale before it, and then fails an assertion.
                chain.append(self._node("Div", source, [source, factors]))
            smoothed = chain[-1].output[0] if chain else source
            self._chains[key] = [*chain, *self._pair(source, smoothed, np.array(found.limit), dtype)]
            metadata.inherit(self._chains[key], node)
        return self._chains[key]

    def _for_weight(self, node: NodeProto, weight: Array, axis: int, smoothing: Array | None) -> list[NodeProto]:
        source, stem, values = node.input[1], f"{node.name}/weight", weight.astype(np.float32, copy=False)
        if smoothing is not None:
            values = values * np.expand_dims(smoothing, axis)
        if smoothing is not None or source not in self._model.graph.initializers:
            source = self._store(stem, values.astype(weight.dtype))
        # With a scale for each channel, the FP8 products of TensorRT-RTX 1.6 overflow in FP16.
        by_channel = {"axis": axis} if self._to == "int8" else {}
        others = tuple(at for at in range(values.ndim) if at not in by_channel.values())
        limits = np.asarray(np.abs(values).max(axis=others))
        chain = self._pair(stem, source, limits, weight.dtype, **by_channel)
        metadata.inherit(chain, node)
        largest, codes = FORMATS[self._to]
        scales = np.expand_dims(self._scales(limits, weight.dtype), others).astype(np.float32)
        steps = (values.astype(weight.dtype).astype(np.float32) / scales).clip(-largest, largest)
        steps = (steps.round() if codes.kind == "i" else steps).astype(codes).astype(np.float32)
        self._rounded[node.name] = self._store(f"{stem}/rounded", (steps * scales).astype(weight.dtype))
        return chain

    def _scales(self, limits: Array, dtype: np.dtype) -> Array:
        return np.asarray(np.maximum(limits / FORMATS[self._to][0], _LEAST_SCALE[dtype.name])).astype(dtype)

    def _pair(self, stem: str, source: str, limits: Array, dtype: np.dtype, **attributes: int) -> list[NodeProto]:
        scales, codes = self._scales(limits, dtype), FORMATS[self._to][1]
        operands = [self._store(f"{stem}/scale", scales), self._store(f"{stem}/zero", np.zeros(limits.shape, codes))]
        quantize = self._node("QuantizeLinear", stem, [source, *operands], **attributes)
        return [quantize, self._node("DequantizeLinear", stem, [quantize.output[0], *operands], **attributes)]

    def _node(self, op: str, stem: str, inputs: list[str], **attributes: int) -> NodeProto:
        name = self._names.fresh(f"{stem}/{op}")
        node = helper.make_node(op, inputs, [self._names.fresh(f"{name}_output")], name)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        return node

    def _store(self, stem: str, value: Array) -> str:
        self._stored.append(numpy_helper.from_array(value, self._names.fresh(stem)))
        return self._stored[-1].name
