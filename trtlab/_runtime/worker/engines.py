"""The requests that a TensorRT worker answers. Engines are held by handle, so that one build serves many runs."""

from __future__ import annotations

import itertools
import os
from typing import Any

import numpy as np

from . import building
from .library import Library
from .refusal import Refusal
from .timing import Bench
from .wire import Opaque

#: TensorRT's types as NumPy's, with the width of those that NumPy lacks.
_DTYPES = {"FLOAT": "float32", "HALF": "float16", "BOOL": "bool"}
_OPAQUE = {"BF16": ("bfloat16", "uint16"), "FP8": ("float8_e4m3fn", "uint8")}


def _storage(kind: str) -> str:
    if kind in ("INT4", "FP4", "E8M0"):
        raise Refusal(f"An input or output of type {kind} cannot be copied. Dequantize it inside the model")
    return _OPAQUE[kind][1] if kind in _OPAQUE else _DTYPES.get(kind, kind.lower())


class Engines:
    def __init__(self, emit: Any, library: Library) -> None:
        self._emit = emit
        self._library = library
        self.facts = library.facts
        self._handles = itertools.count(1)
        self._serialized: dict[int, Any] = {}
        self._engines: dict[int, Any] = {}
        self._runners: dict[int, Any] = {}
        self._runtime: Any = None
        # TensorRT unloads its kernels with its last builder, and takes up to 12 s to load them again.
        self._keeper: Any = None

    def warm_up(self) -> None:
        self._keeper = self._keeper or self._library.trt.Builder(self._library.logger)

    def build(
        self, model: bytes, data_root: str, strongly_typed: bool, settings: dict[str, Any] | None, timings: bytes | None
    ) -> dict[str, Any]:
        """Parse, and build too if there are settings."""
        self._emit(stage="parse")
        parsed = building.parse(self._library, model, data_root, strongly_typed)
        if settings is None:
            return {"handle": None, "size": 0, "timings": None}
        self._emit(stage="build")
        self._emit(network=building.describe_network(parsed[1]))
        engine, timed = building.build(self._library, parsed, settings, timings)
        return {**self.hold(engine), "timings": None if timed == timings else timed}

    def parsed_shapes(self, model: bytes, data_root: str, strongly_typed: bool) -> dict[str, list[int]]:
        return building.parsed_shapes(self._library, model, data_root, strongly_typed)

    def load(self, serialized: bytes) -> dict[str, Any]:
        """Take a ready engine, and say what inputs it was tuned for."""
        handle = self.hold(serialized)["handle"]
        engine, inputs = self._engine(handle), {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            if engine.get_tensor_mode(name) == self._library.trt.TensorIOMode.INPUT:
                shape = tuple(engine.get_tensor_shape(name))
                inputs[name] = {
                    "shape": tuple(engine.get_tensor_profile_shape(name, 0)[1]) if -1 in shape else shape,
                    "float": engine.get_tensor_dtype(name).name in ("FLOAT", "HALF"),
                }
                if engine.is_shape_inference_io(name):
                    inputs[name]["values"] = self._library.profile_values(engine, name)[1]
        return {"handle": handle, "inputs": inputs}

    def store(self, location: str, data: bytes, first: bool) -> None:
        path = os.path.join(self.facts["data_folder"], location)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb" if first else "ab") as file:
            file.write(data)

    def hold(self, serialized: Any) -> dict[str, Any]:
        handle = next(self._handles)
        self._serialized[handle] = serialized
        return {"handle": handle, "size": memoryview(serialized).nbytes}

    def _engine(self, handle: int) -> Any:
        from polygraphy.backend.trt import engine_from_bytes

        if handle not in self._engines:
            # The runtime must outlive its engines.
            self._runtime = self._runtime or self._library.trt.Runtime(self._library.logger)
            self._engines[handle] = engine_from_bytes(self._serialized[handle], runtime=self._runtime)
        return self._engines[handle]

    def _runner(self, handle: int) -> Any:
        from polygraphy.backend.trt import TrtRunner

        if handle not in self._runners:
            runner = TrtRunner(self._engine(handle))
            runner.activate()
            self._runners[handle] = runner
        return self._runners[handle]

    def serialized(self, handle: int) -> bytes:
        return bytes(self._serialized[handle])

    def save(self, handle: int, path: str) -> None:
        with open(path, "wb") as file:
            file.write(self._serialized[handle])

    def count_layers(self, handle: int) -> int:
        return int(self._engine(handle).num_layers)

    def time(
        self, handle: int, feed: dict[str, Any], profile: int, warm_up: float, runs: int, seconds: float, layers: bool
    ) -> Any:
        engine = self._engine(handle)
        bench = Bench(self._library.trt, engine, self._conform(engine, feed), profile)
        try:
            return {
                **bench.latency(warm_up, runs, seconds),
                **(bench.layers(min(runs, 100), seconds) if layers else {}),
            }
        finally:
            bench.close()

    def run(self, handle: int, feed: dict[str, Any], profile: int, unfused_debug: bool) -> dict[str, Any]:
        runner = self._runner(handle)
        if runner.context.active_optimization_profile != profile:
            runner.set_profile(profile)
        if unfused_debug:
            runner.context.unfused_tensors_debug_state = True
        # Raw buffers, since Polygraphy cannot make NumPy arrays of every type.
        results = runner.infer(self._conform(runner.engine, feed), check_inputs=False, return_raw_buffers=True)
        return {name: self._unpack(runner.engine, name, result) for name, result in results.items()}

    def _conform(self, engine: Any, feed: dict[str, Any]) -> dict[str, Any]:
        """The parser narrows some input types, INT64 before TensorRT 10 and FLOAT64 always."""
        conformed = {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            if name in feed:
                kind, value = engine.get_tensor_dtype(name).name, feed[name]
                if isinstance(value, Opaque):
                    conformed[name] = value.bits
                else:
                    conformed[name] = np.array(value, dtype=_storage(kind), order="C")
        return conformed

    def _unpack(self, engine: Any, name: str, result: Any) -> Any:
        if isinstance(result, np.ndarray):  # A debug tensor.
            return result
        kind = engine.get_tensor_dtype(name).name
        opaque, storage = _OPAQUE.get(kind, ("", ""))[0], _storage(kind)
        size = int(np.prod(result.shape)) * np.dtype(storage).itemsize
        array = result.array.reshape(-1).view(np.uint8)[:size].view(storage).reshape(tuple(result.shape))
        return Opaque(array, opaque) if opaque else array

    def release(self, handle: int) -> None:
        self._serialized.pop(handle, None)
        if handle in self._runners:
            self._runners.pop(handle).deactivate()
        self._engines.pop(handle, None)
