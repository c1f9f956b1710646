"""The inputs on which a rewrite is tried: several sets of values, at several points of the profile."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trtlab._case.case import Case
from trtlab._graph import cutting, usage, walk
from trtlab._graph.model import Model
from trtlab._graph.operands import RANDOM_OPS
from trtlab._graph.rounding import widen
from trtlab._graph.types import UNKNOWN
from trtlab._graph.weights import Array
from trtlab._runtime.noise import with_stored_noise
from trtlab._runtime.reference import Feed, ReferenceFailed, evaluate, reference
from trtlab._settings.space import CORNERS
from trtlab._settings.spelling import Shape

#: A float input this small is a setting, such as a speed or a threshold, and keeps its value.
_SETTING_SIZE = 8
#: Generated floats lie in [0, 1). These also go below 0, and far enough to pass thresholds.
_SPREADS = (1.0, 1.0, 8.0, 64.0)
_MOST_SAMPLES = 8
_MOST_AXES = 3
#: For the inputs of one point. All points are held at once.
_MOST_BYTES = 256 << 20


@dataclass(frozen=True)
class Probe:
    feed: Feed
    #: Whether the values are of the size that the model usually gets, so that narrow types can be judged on them.
    usual: bool = True


def probes(case: Case, own_shapes_only: bool = False) -> list[Probe]:
    found = [Probe(point.inputs) for point in ([case] if own_shapes_only else _points(case))]
    for seed, spread in enumerate(_SPREADS, case.seed + 1):
        # Real integers and settings stay, since only the user knows which values are valid.
        drawn = case.evolve(seed=seed).inputs
        random = np.random.default_rng(seed)
        data = {
            name: random.uniform(-spread, spread, value.shape).astype(value.dtype)
            for name, value in drawn.items()
            if is_data(case, name, value)
        }
        found.append(Probe({**drawn, **data}, usual=spread <= 1))
    distinct = {tuple((value.shape, value.tobytes()) for value in probe.feed.values()): probe for probe in found[::-1]}
    return [probe for probe in found if any(probe is kept for kept in distinct.values())]


def is_data(case: Case, name: str, value: Array) -> bool:
    is_float = case.model.input_types[name].is_float
    is_setting = value.size <= _SETTING_SIZE and (value.ndim <= 1 or name in case.model.graph.structural)
    return is_float and not is_setting and not usage.is_mask(case.model, name)


def _points(case: Case) -> Iterator[Case]:
    yield case
    yield from (case.with_sample(sample) for sample in case.samples[1:_MOST_SAMPLES])
    for part in case.each_profile():
        yield part
        yield from _points_in_profile(part)


def _points_in_profile(case: Case) -> Iterator[Case]:
    space = case.space
    axes = {name: axis for name, axis in space.free_axes().items() if axis.varies}
    if axes or space.first.values:
        affordable = (corner for corner in CORNERS if is_affordable(case, space.first.shapes_at(corner)))
        yield from map(case.at_corner, affordable)
    if not axes:
        return
    moves = [{name: axis.nearest((axis.low + axis.high) / 2) for name, axis in axes.items()}]
    # Sizes that move together hide a mix-up of axes, and a size of 1 is what broadcasts and squeezes.
    first_axes = list(axes.items())[:_MOST_AXES]
    moves += [{name: size} for name, axis in first_axes for size in (axis.low or axis.stride, axis.high)]
    if "If" in case.model.op_types:
        moves += [{name: size} for name, axis in first_axes for size in axis.turning_points()]
    for shapes in (space.resized(case.shapes, sizes) for sizes in moves):
        if is_affordable(case, shapes):
            yield case.at(shapes)


def is_affordable(case: Case, shapes: Mapping[str, Shape]) -> bool:
    types = case.model.input_types
    return sum(math.prod(shape) * types[name].dtype.itemsize for name, shape in shapes.items()) <= _MOST_BYTES


def run_all(model: Model, feeds: Sequence[Feed], timeout: float) -> list[dict[str, Array] | None]:
    """The outputs for each feed, or None where it fails. Raises ReferenceFailed if the model cannot be loaded."""
    model = widen(model)
    if not model.op_types & RANDOM_OPS:
        return _run_in_one_session(model, feeds, timeout)
    # A session's generators move on with each run. So a feed that stored noise does not serve gets a new session.
    steady = with_stored_noise(model)
    results = _run_in_one_session(steady, feeds, timeout) if steady else [None for _ in feeds]
    return [found or _run_in_one_session(model, [feed], timeout)[0] for feed, found in zip(feeds, results, strict=True)]


def _run_in_one_session(model: Model, feeds: Sequence[Feed], timeout: float) -> list[dict[str, Array] | None]:
    results: list[dict[str, Array] | None] = []
    with reference(model, timeout) as run:
        for feed in feeds:
            try:
                results.append(run(conformed(model, feed)))
            except ReferenceFailed:
                results.append(None)
    return results


def values_on(case: Case, names: Sequence[str], feeds: Sequence[Feed]) -> list[dict[str, Array]]:
    """Tensors of the main graph, for each feed on which they can be computed."""
    part = cutting.cut(case.model, case.model.graph.ancestors(names), names, lambda _: UNKNOWN)
    try:
        return [found for found in run_all(part, feeds, case.settings.timeout) if found]
    except ReferenceFailed:
        return []


def constants_in_bodies(case: Case, names: Sequence[str]) -> dict[str, Array]:
    """The values of those tensors inside an If or a Loop that depend on nothing but weights."""
    if not names:
        return {}
    model, flat = case.model, case.model.copy_proto()
    stored = [tensor for graph in walk.all_graphs(model.proto) for tensor in graph.initializer]
    for field in ("node", "initializer", "input", "output", "value_info"):
        flat.graph.ClearField(field)
    flat.graph.initializer.extend(stored)
    known = {tensor.name for tensor in stored}
    for node in walk.nested(model.proto.graph.node):
        is_plain = node.op_type not in RANDOM_OPS and not walk.bodies(node)
        if is_plain and known.issuperset(filter(None, node.input)) and known.isdisjoint(filter(None, node.output)):
            flat.graph.node.append(node)
            known.update(node.output)
    # Two bodies may each have a tensor of the same name, and then the name does not say which is meant.
    made = Counter(name for node in walk.nested(model.proto.graph.node) for name in node.output if name)
    made.update(tensor.name for tensor in stored)
    hoisted = model.derive(flat)
    unclear = hoisted.graph.written_by(hoisted.graph.descendants(name for name, count in made.items() if count > 1))
    wanted = [name for name in names if name in known and made[name] == 1 and name not in unclear]
    return evaluate(hoisted, {}, wanted, case.settings.timeout)


def conformed(model: Model, feed: Feed) -> dict[str, Array]:
    """This model's share of the tensors, in its own types."""
    own = ((name, kind) for name, kind in model.input_types.items() if name in feed)
    return {name: feed[name].astype(kind.dtype, copy=False) for name, kind in own}
