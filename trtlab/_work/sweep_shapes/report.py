"""``trtlab.sweep_shapes``, and its result."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from trtlab._base import progress
from trtlab._base.result import plot
from trtlab._case.case import Case
from trtlab._case.loading import CaseLike, as_case
from trtlab._graph.axes import axis_sizes
from trtlab._knowledge.blame import explain_complaint
from trtlab._knowledge.catalog import rule
from trtlab._knowledge.deployment import bound_types, caveats
from trtlab._knowledge.findings import Finding, Result, frame, merged
from trtlab._knowledge.paths import ValuePath, path_findings, value_paths
from trtlab._knowledge.ranges import profile_faults, supplied_ranges
from trtlab._runtime.capabilities import TargetInfo
from trtlab._runtime.outcome import Outcome
from trtlab._runtime.trial import attempt, session, target_of, tell_of_cached_error
from trtlab._settings.space import CORNERS
from trtlab._settings.spelling import Shape
from trtlab._work.sweep_shapes.buffers import Buffer, parse_buffers, size_buffers, with_overflows
from trtlab._work.sweep_shapes.points import Point
from trtlab._work.sweep_shapes.profiles import strides_of, sweep_profiles, sweeps_of

if TYPE_CHECKING:
    import pandas
    from matplotlib.axes import Axes

_SHAPE_RULES = (
    "float-input-as-shape",
    "value-as-shape",
    "shape-from-control-flow",
    "shape-analysis-fails",
    "if-branches-differ",
    "loop-state-changes-shape",
)


@dataclass(frozen=True, repr=False, eq=False)
class ShapeReport(Result):
    """The result of ``trtlab.sweep_shapes``: the sizes at which a model works, and the buffers that it needs.

    Attributes:
        target: The library that was asked to build the model.
        findings: Sizes that fail, tensors that can be empty, values that become shapes, and buffers that are too small.
        case: The case that was swept.
        points: Each set of sizes that was tried, with its ``sizes``, ``shapes``, ``passed`` and ``evidence``, and
            the buffers that it ``overflows``.
        buffers: Each input and output, with its ``name``, ``dtype``, ``shape``, and ``bytes`` at "min", "opt" and
            "max". Where the data decides the size, those are the graph's bounds, and ``largest_seen`` is no bound.
        paths: Each way by which a value becomes a shape, with its ``source`` and ``nodes``.
        several_engines: Whether engines for min, opt and max all ran in one process. None if that was not tried.
        strides: By axis, the number that its sizes must be a multiple of: as declared, or as the sweep confirmed.
    """

    case: Case
    points: tuple[Point, ...]
    buffers: tuple[Buffer, ...]
    paths: tuple[ValuePath, ...]
    several_engines: bool | None = None
    strides: Mapping[str, int] = field(default_factory=dict)

    def details(self) -> dict[str, Any]:
        """The keys that ``to_dict()`` has besides the schema, the target and the findings."""
        tables = {
            "buffers": [asdict(buffer) for buffer in self.buffers],
            "paths": [asdict(path) for path in self.paths],
        }
        return {
            "points": self.points,
            **tables,
            "several_engines": self.several_engines,
            "strides": self.strides,
            **self.case.ranges(),
        }

    def to_frame(self) -> "pandas.DataFrame":
        """Return a table with one row for each point. The buffers are in ``buffers``."""
        axes = list(dict.fromkeys(axis for point in self.points for axis in point.sizes))
        return frame(
            ({**point.to_dict(), **point.sizes} for point in self.points),
            [*axes, "data", "passed", "evidence", "nodes", "profile"],
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot which points pass, fail or overflow a buffer. Draw on ``ax``, or on new axes, and return the axes."""
        return plot("shapes.points", ax, self)


def sweep_shapes(
    case: CaseLike,
    *,
    buffers: Mapping[str, int] | str | None = None,
    simulate: bool = False,
    several_engines: bool = True,
) -> ShapeReport:
    """Find values that become shapes, tensors that can be empty and sizes that fail, and size every buffer.

    Args:
        case: A case, or a model.
        buffers: The bytes that your program allocates, as ``{"output0": 175104}`` or ``"output0:175104"``.
        simulate: Use ONNX Runtime with TensorRT's known limits even where there is a GPU.
        several_engines: On a GPU, also build engines for min, opt and max, and run them all in one process.

    Returns:
        A ``ShapeReport``, with the ``points`` that were tried and the sizes of the ``buffers``.
    """
    case = as_case(case)
    allocated, paths = parse_buffers(buffers, case), value_paths(case.model)
    with progress.shown(), ExitStack() as stack:
        target = target_of(case)
        progress.report("Building")
        built = None if target.cannot_build or target.lacks(case.precision) else _built(case)
        on_gpu = bool(built and built.passed and not target.cannot_run and not simulate)
        sweeps, findings = sweep_profiles(case, stack, on_gpu)
        findings += [*profile_faults(case), *_build_findings(case, built, target), *path_findings(paths)]
        # With no time at all a sweep runs nothing, and the sizes come from the graph alone.
        sized_by = sweeps or sweeps_of(case, lambda *_: (None, {}), "predicted", seconds=-1)
        table, overflows = size_buffers(sized_by, _engine_types(case, built, target), allocated)
        findings += overflows
        together = None
        if on_gpu and several_engines and len(_corner_shapes(case)) > 1:
            failures = list(_side_by_side(case, target))
            findings, together = findings + failures, not failures
    findings += [*supplied_ranges(case, confirmed=False), *caveats(case, target if on_gpu else None)]
    points = tuple(with_overflows(point, table) for sweep in sweeps for point in sweep.points)
    return ShapeReport(target, merged(findings), case, points, table, tuple(paths), together, strides_of(case, sweeps))


def _built(case: Case) -> Outcome:
    with session(case) as engine:
        built = engine.build()
    if built.is_cached and not built.passed:
        tell_of_cached_error(case)
    return built


def _engine_types(case: Case, built: Outcome | None, target: TargetInfo) -> dict[str, str]:
    """The types of the inputs and outputs in the engine that the user will deploy, where they are known."""
    if case.deployed is not None and case.deployed != target.release:
        return bound_types(case.deployed, case.model)
    return built.bound_types if built else {}


def _build_findings(case: Case, built: Outcome | None, target: TargetInfo) -> Iterator[Finding]:
    for complaint in built.complaints if built else ():
        finding = explain_complaint(complaint, case.model, target)
        if rule(finding.rule).by_size and case.space.guesses_shapes:
            yield replace(finding, severity="warning")
        elif rule(finding.rule).by_size or finding.rule in _SHAPE_RULES:
            yield finding
        else:
            yield rule("no-engine-to-sweep").finding("observed", finding.headline + ".")


def _corner_shapes(case: Case) -> set[tuple[Shape, ...]]:
    space = case.space
    return {tuple(space.profiles[at].shapes_at(corner).values()) for corner, at in space.corners}


def _side_by_side(case: Case, target: TargetInfo) -> Iterator[Finding]:
    """As a program does that keeps one engine for each size. Only what passes alone and fails together counts."""
    corners = [part.at_corner(corner) for part in case.each_profile() for corner in CORNERS]
    fixed = [at.evolve(space=at.space.fixed_at(axis_sizes(at.model, at.shapes))) for at in corners]
    with session(case, fresh=True) as first:
        progress.report("Building one engine for each of min, opt and max")
        engines = [(engine, at) for at in fixed if (engine := first.beside(at)).build().passed]
        for engine, at in engines * 2:
            if engine.usable and not (outcome := engine.run(at.inputs)).passed and attempt(at.uncached()).passed:
                detail = f"The engine for {dict(at.shapes)} fails only beside the others.\n"
                detail += f"{target.name}: {outcome.complaints[0].text}"
                yield rule("engines-interfere").finding("observed", detail)
                return
