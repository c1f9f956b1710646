"""A case as a command line of trtexec or of Polygraphy."""

import shlex
from collections.abc import Mapping, Sequence

from trtlab._case.case import Case
from trtlab._case.spelling import Shape, spell
from trtlab._graph import precision
from trtlab._graph.operands import QDQ_OPS


def _corner(case: Case, at: int) -> dict[str, Shape]:
    """Both tools spell a shape input's values as if they were its shape."""
    return {name: span[at] for name, span in {**case.profile, **case.shape_values}.items()}


def _precision_flags(case: Case) -> list[str]:
    flags = precision.narrow_types(case.model) | ({case.precision} & precision.LOW_TYPES.keys())
    if case.model.op_types & QDQ_OPS:
        flags.add("fp8" if case.precision == "fp8" else "int8")
    return [f"--{flag}" for flag in sorted(flags)]


def trtexec_fp32_flags(nodes: Sequence[str]) -> list[str]:
    if not nodes:
        return []
    layers = ",".join(f"{name}:fp32" for name in nodes)
    return ["--precisionConstraints=obey", f"--layerPrecisions={layers}", f"--layerOutputTypes={layers}"]


def trtexec_command(case: Case, model: str | None = None, extra: Sequence[str] = (), weakly_typed: bool = True) -> str:
    def shapes(entries: Mapping[str, Shape]) -> str:
        return ",".join(f"{name if ':' not in name else repr(name)}:{spell(shape)}" for name, shape in entries.items())

    options, words = case.options, ["trtexec", f"--onnx={model or case.model.name}"]
    if _corner(case, 0):
        words += [f"--{name}Shapes={shapes(_corner(case, at))}" for at, name in enumerate(("min", "opt", "max"))]
        if (run := {name: case.shapes[name] for name in case.profile}) != {
            name: span.opt for name, span in case.profile.items()
        }:
            words.append(f"--shapes={shapes(run)}")
    words += _precision_flags(case) if weakly_typed else ()
    words += trtexec_fp32_flags(sorted(case.keep_fp32)) if weakly_typed else ()
    words += [] if options.tf32 else ["--noTF32"]
    words += [f"--memPoolSize=workspace:{options.workspace_bytes / 2**20:.10g}"] if options.workspace_bytes else []
    words += [] if options.optimization_level is None else [f"--builderOptimizationLevel={options.optimization_level}"]
    return shlex.join([*words, *(f"--plugins={plugin}" for plugin in options.plugins), *extra])


def polygraphy_command(
    case: Case, model: str | None = None, extra: Sequence[str] = (), weakly_typed: bool = True
) -> str:
    def shapes(entries: Mapping[str, Shape]) -> list[str]:
        return [f"{name}:[{','.join(map(str, shape))}]" for name, shape in entries.items()]

    options, words = case.options, ["polygraphy", "run", model or case.model.name, "--trt", "--onnxrt"]
    for at, name in enumerate(("min", "opt", "max") if _corner(case, 0) else ()):
        words += [f"--trt-{name}-shapes", *shapes(_corner(case, at))]
    words += ["--input-shapes", *shapes({name: case.shapes[name] for name in case.profile})] if case.profile else []
    words += _precision_flags(case) if weakly_typed else ()
    if case.keep_fp32 and weakly_typed:
        words += [
            "--precision-constraints",
            "obey",
            "--layer-precisions",
            *(f"{n}:float32" for n in sorted(case.keep_fp32)),
        ]
    words += ["--tf32"] * options.tf32
    words += ["--pool-limit", f"workspace:{options.workspace_bytes}"] if options.workspace_bytes else []
    words += (
        [] if options.optimization_level is None else ["--builder-optimization-level", str(options.optimization_level)]
    )
    return shlex.join([*words, *(["--plugins", *options.plugins] if options.plugins else []), *extra])
