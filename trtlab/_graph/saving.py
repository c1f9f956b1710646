"""Writing a model that stands on its own."""

import os
from pathlib import Path

from trtlab._base.errors import InputError
from trtlab._base.files import PathLike, expanded, replacing
from trtlab._graph import walk, weights
from trtlab._graph.model import Model

#: Protobuf holds 2 GB at most. Above this, weights go to ``NAME.onnx.data``.
EMBED_LIMIT = 1 << 30


def refuse_overwrite(model: Model, path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the file to write.")
    for output in (path, path.with_name(path.name + ".data")):
        for source in (model.path, *model.data_files):
            if source and output.exists() and source.exists() and os.path.samefile(output, source):
                raise InputError(f"{output} is part of the model under study, which trtlab never changes.")


def output_path(model: Model, output: PathLike | None) -> Path | None:
    """Checked before the work begins, so that none of it is lost to a path that cannot be written."""
    if output is None:
        return None
    path = expanded(output)
    refuse_overwrite(model, path)
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{path} cannot be written: {folder} is not a folder that you may write to.")
    return path


def save_model(model: Model, path: Path) -> None:
    refuse_overwrite(model, path)
    proto = model.copy_proto()
    absent = {data.tensor: data.file for data in model.missing}
    present = []
    for name, tensor in walk.named_tensors(proto):
        if name in absent:  # Still missing, and under the name that the user knows.
            extent = weights.extent_of(tensor)
            weights.point_at(tensor, absent[name], extent.offset, extent.length)
        elif weights.is_external(tensor):
            present.append(tensor)
    with replacing(path) as partial:
        if len(model.serialized) + sum(weights.extent_of(tensor).length for tensor in present) < EMBED_LIMIT:
            for tensor in present:
                weights.embed(tensor)
            partial.write_bytes(proto.SerializeToString())
            return
        data_path = path.with_name(path.name + ".data")
        with replacing(data_path) as partial_data, partial_data.open("wb") as data:
            for tensor in present:
                data.write(bytes(-data.tell() % weights.ALIGNMENT))
                offset = data.tell()
                weights.point_at(tensor, data_path.name, offset, data.write(weights.extent_of(tensor).read()))
            partial.write_bytes(proto.SerializeToString())
