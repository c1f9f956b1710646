"""From ONNX bytes to a serialized engine."""

from __future__ import annotations

import contextlib
import re
from typing import Any

from .library import Library
from .refusal import Refusal

_ONNX_LAYER = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f]|\s*\[ONNX Layer: |\s*$)")


def _run_parser(library: Library, model: bytes, data_root: str, strongly_typed: bool) -> tuple[Any, Any, Any, bool]:
    """Polygraphy's loaders turn the parser's errors into text, and take no folder for the weights of bytes."""
    from polygraphy.backend.trt import create_network

    # The other libraries are strongly typed whatever they are told.
    builder, network = (
        create_network(strongly_typed=True) if strongly_typed and library.weakly_typed else create_network()
    )
    parser = library.trt.OnnxParser(network, library.logger)
    # Only the folder of this path matters.
    return builder, network, parser, parser.parse(model, data_root + "model.onnx") and not parser.num_errors


def parsed_shapes(library: Library, model: bytes, data_root: str, strongly_typed: bool) -> dict[str, list[int]]:
    """Of the tensors that the parser has made, whether or not it came to the end."""
    _builder, network, _parser, _ = _run_parser(library, model, data_root, strongly_typed)
    shapes = {}
    for tensor in (layer.get_output(at) for layer in network for at in range(layer.num_outputs)):
        # A tensor whose shape TensorRT cannot work out has a rank of -1.
        with contextlib.suppress(ValueError, AttributeError):
            shapes[tensor.name] = [int(tensor.shape[at]) for at in range(len(tensor.shape))]
    return shapes


def parse(library: Library, model: bytes, data_root: str, strongly_typed: bool) -> tuple[Any, Any, Any]:
    builder, network, parser, is_whole = _run_parser(library, model, data_root, strongly_typed)
    if is_whole:
        return builder, network, parser
    errors = []
    for error in map(parser.get_error, range(parser.num_errors)):
        named = hasattr(error, "node_name")
        errors.append(
            {
                "text": str(error),
                "function": error.func(),
                "description": error.desc(),
                "index": error.node(),
                "node": error.node_name() if named else None,
            }
        )
    raise Refusal("The model could not be parsed", parser_errors=errors)


def describe_network(network: Any) -> dict[str, Any]:
    inputs = [network.get_input(at) for at in range(network.num_inputs)]
    outputs = [network.get_output(at) for at in range(network.num_outputs)]
    return {
        "types": {tensor.name: tensor.dtype.name for tensor in inputs + outputs},
        "shape_inputs": [tensor.name for tensor in inputs if tensor.is_shape_tensor],
    }


def build(
    library: Library, parsed: tuple[Any, Any, Any], settings: dict[str, Any], timings: bytes | None
) -> tuple[Any, bytes | None]:
    """The engine; and if a timing cache was given, that cache with what this build has added to it."""
    from polygraphy.backend.trt import CreateConfig, engine_bytes_from_network
    from polygraphy.exception import PolygraphyException

    builder, network, _ = parsed
    trt = library.trt
    extra = _config_arguments(library, **settings["options"])
    extra.update({flag: True for flag in settings["precision_flags"] if library.has_flag(flag.upper())})
    if settings["fp32_nodes"] and _pin_fp32(trt, network, set(settings["fp32_nodes"])):
        extra["precision_constraints"] = "obey"
    if settings["unfused_debug"]:
        network.mark_unfused_tensors_as_debug_tensors()
    # Polygraphy's Profile reads names as wildcards, and fills in what is left out. Ours is given as it is.
    config = CreateConfig(profiles=[], **extra)(builder, network)
    for ranges in settings["profiles"]:
        _add_profile(builder, network, config, ranges["shapes"], ranges["values"])
    if timings:
        # Polygraphy takes a timing cache only as a file, and a worker may be on another machine.
        config.set_timing_cache(config.create_timing_cache(timings), ignore_mismatch=True)
    try:
        engine = engine_bytes_from_network(parsed, config)
    except PolygraphyException:
        raise Refusal("The engine could not be built", layer_nodes=_unnamed_layers(network)) from None
    return engine, None if timings is None else bytes(config.get_timing_cache().serialize())


def _config_arguments(
    library: Library, tf32: bool, strongly_typed: bool, workspace_bytes: int | None, optimization_level: int | None
) -> dict[str, Any]:
    """Every build option, as Polygraphy's ``CreateConfig`` takes it. Strong typing is chosen before parsing."""
    arguments: dict[str, Any] = {}
    if tf32 and library.has_flag("TF32"):
        arguments["tf32"] = True
    if workspace_bytes is not None:
        arguments["memory_pool_limits"] = {library.trt.MemoryPoolType.WORKSPACE: workspace_bytes}
    if library.has_optimization_level:
        arguments["builder_optimization_level"] = optimization_level
    return arguments


def _add_profile(builder: Any, network: Any, config: Any, shapes: dict[str, Any], values: dict[str, Any]) -> None:
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.is_shape_tensor and tensor.name in values:
            profile.set_shape_input(tensor.name, *values[tensor.name])
        if tensor.name in shapes:
            profile.set_shape(tensor.name, *shapes[tensor.name])
    config.add_optimization_profile(profile)


def nodes_in(metadata: str) -> list[str]:
    """From TensorRT 10 on, a node in a local function reads `INNER | CALLER (FUNCTION)`."""
    return [name.partition(" | ")[0] for name in _ONNX_LAYER.findall(metadata)]


def _nodes_of(layer: Any) -> list[str]:
    return nodes_in(getattr(layer, "metadata", "") or "")


def _unnamed_layers(network: Any) -> dict[str, list[str]]:
    return {layer.name: _nodes_of(layer) for layer in network if layer.name.startswith(("(Unnamed", "ONNXTRT_"))}


def _pin_fp32(trt: Any, network: Any, nodes: set[str]) -> bool:
    """Weak typing ignores Casts in the graph, so the layers of these nodes are told their precision."""
    pinned = False
    for layer in network:
        names = _nodes_of(layer) or [layer.name, re.sub(r"_\d+$", "", layer.name)]
        outputs = [layer.get_output(at) for at in range(layer.num_outputs)]
        floats = all(output.dtype == trt.float32 and not output.is_shape_tensor for output in outputs)
        if floats and not nodes.isdisjoint(names):
            layer.precision = trt.float32
            for at in range(layer.num_outputs):
                layer.set_output_type(at, trt.float32)
            pinned = True
    return pinned
