"""From a user's file to a Model, or to one message that says what the file is instead."""

import graphlib
import heapq
from pathlib import Path

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto

from trtlab._base.errors import InputError
from trtlab._base.files import PathLike, existing_file
from trtlab._graph import walk, weights
from trtlab._graph.model import Model

_PROTOBUF_LIMIT = 2**31
ENGINE_MAGICS = (b"ptrt", b"ftrt", b"vtrt")
_EXPORT = "Export the model with torch.onnx.export."
_DOWNLOAD = "Download the raw file instead of the page that shows it."
_IMPOSTORS: tuple[tuple[bytes | tuple[bytes, ...], str], ...] = (
    (b"version https://git-lfs", "a Git LFS pointer, not the model itself. Run `git lfs pull`."),
    ((b"<!doctype", b"<html", b"<?xml", b"<head", b"<!--"), f"a saved web page, not a model. {_DOWNLOAD}"),
    (ENGINE_MAGICS, "a TensorRT engine, not an ONNX model. Give the ONNX file that it was built from."),
    ((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"), f"a pickle, such as a PyTorch checkpoint. {_EXPORT}"),
    (b"\x1f\x8b", "a gzip archive. Unpack it first."),
    (b"\x89hdf", "an HDF5 file, such as a Keras model. Convert it with tf2onnx."),
    (b"gguf", "a GGUF file, not an ONNX model."),
    (b"\x93numpy", "a NumPy array, not an ONNX model. Input data goes after --inputs."),
    (b"{", "JSON text, not an ONNX model."),
)


def load_model(source: PathLike | ModelProto | bytes) -> Model:
    if isinstance(source, ModelProto | bytes):
        data = source if isinstance(source, bytes) else source.SerializeToString()
        return adopt(_parse(data, "The model"), "model.onnx", None)
    if not isinstance(source, str) and not hasattr(source, "__fspath__"):
        raise InputError(f"A model is a path or an onnx.ModelProto, not a {type(source).__name__}.")
    path = existing_file(source, "an ONNX model")
    with path.open("rb") as file:
        _refuse_impostor(file.read(512), str(path))
    if path.stat().st_size >= _PROTOBUF_LIMIT:
        raise InputError(f"{path} is over 2 GB, which no ONNX file can be. Export it with external data.")
    return adopt(_parse(path.read_bytes(), str(path)), path.name, path.absolute())


def adopt(proto: ModelProto, name: str, path: Path | None) -> Model:
    try:
        missing = weights.resolve_external(proto, path.parent if path else Path.cwd())
        spilled = weights.spill(proto.graph.initializer)
    except (KeyError, ValueError) as error:
        raise InputError(f"{name} is damaged: a weight has an impossible type or place ({error}).") from None
    name_nodes(proto)
    for graph in reversed(list(walk.all_graphs(proto))):
        sort_nodes(graph)
    if spilled:  # Protobuf frees the moved weights only with the message that held them.
        proto = ModelProto.FromString(proto.SerializeToString())
    return Model(proto, name, path, missing)


def _refuse_impostor(head: bytes, label: str) -> None:
    if not head:
        raise InputError(f"{label} is empty (0 bytes). The export or the download did not finish.")
    if head.startswith(b"\x08"):  # ONNX files begin with their IR version.
        return
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for magic, meaning in _IMPOSTORS:
        if text.startswith(magic):
            raise InputError(f"{label} is {meaning}")
    if head.startswith(b"PK"):
        if b".pkl" in head:
            raise InputError(f"{label} is a PyTorch checkpoint, not an ONNX model. {_EXPORT}")
        raise InputError(f"{label} is a zip archive (a PyTorch checkpoint is one too), not an ONNX model.")
    if head[8:10] == b'{"':
        raise InputError(f"{label} is a safetensors file, which holds weights but no graph. {_EXPORT}")
    if head[4:6] == b'{"' and any(magic in head for magic in (b"Ultralytics", *ENGINE_MAGICS)):
        raise InputError(f"{label} is a TensorRT engine, not an ONNX model.")
    if head[4:8] in (b"TFL3", b"ORTM"):
        raise InputError(f"{label} is a {'TFLite' if b'TFL3' in head else 'ONNX Runtime .ort'} model, not ONNX.")


def _parse(data: bytes, label: str) -> ModelProto:
    _refuse_impostor(data[:512], label)
    try:
        proto = ModelProto.FromString(data)
    except DecodeError:
        if data.startswith(b"\x08"):
            raise InputError(
                f"{label} starts like an ONNX model, but is cut off (truncated) or damaged: it has "
                f"{len(data):,} bytes. Copy or download it again."
            ) from None
        raise InputError(f"{label} is not an ONNX model.") from None
    if not proto.HasField("graph") or not (proto.graph.node or proto.graph.output):
        raise InputError(f"{label} holds no graph: it is cut off, or is not an ONNX model.")
    if not proto.opset_import and proto.ir_version >= 3:
        raise InputError(f"{label} names no opset, which comes last in an ONNX file: it is probably cut off.")
    return proto


def name_nodes(proto: ModelProto) -> None:
    """Name unnamed nodes as TensorRT does, after their output, and number the later holders of a repeated name."""
    nodes = list(walk.all_nodes(proto))
    taken = {node.name for node in nodes}
    seen: set[str] = set()
    last_number: dict[str, int] = {}
    for node in nodes:
        if not node.name or node.name in seen:
            stem = name = node.name or f"node_of_{next((name for name in node.output if name), node.op_type)}"
            while name in taken:
                last_number[stem] = last_number.get(stem, 1) + 1
                name = f"{stem}#{last_number[stem]}"
            node.name = name
            taken.add(name)
        seen.add(node.name)


def sort_nodes(graph: GraphProto) -> None:
    """Put the nodes in running order, moving as few as need be. A cycle is left for TensorRT to report."""
    nodes = list(graph.node)
    producer = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    needs = {at: {producer[name] for name in walk.reads(node) if name in producer} for at, node in enumerate(nodes)}
    if all(need < at for at, earlier in needs.items() for need in earlier):
        return
    sorter = graphlib.TopologicalSorter(needs)
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return
    ready: list[int] = []
    order = []
    while sorter.is_active():
        for at in sorter.get_ready():
            heapq.heappush(ready, at)
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
    del graph.node[:]
    graph.node.extend(nodes[at] for at in order)
