"""The inputs on which a rewrite is tried: several sets of values, at several points of the profile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from trtlab._case import usage
from trtlab._case.case import Case
from trtlab._case.ranges import axis_spans, shapes_at
from trtlab._graph.model import Model
from trtlab._graph.operands import RANDOM_OPS
from trtlab._graph.rounding import widen
from trtlab._graph.weights import Array
from trtlab._runtime.reference import Feed, ReferenceFailed, reference

#: A float input this small is a setting, such as a speed or a threshold, and keeps its value.
_SETTING_SIZE = 8
#: Generated floats lie in [0, 1). These also go below 0, and far enough to pass thresholds.
_SPREADS = (1.0, 1.0, 8.0, 64.0)
_MOST_SAMPLES = 8
_MOST_AXES = 3


@dataclass(frozen=True)
class Probe:
    feed: Feed
    #: Whether the values are of the size that the model usually gets, so that narrow types can be judged on them.
    usual: bool = True


def probes(case: Case) -> list[Probe]:
    found = [Probe(point.inputs) for point in _points(case)]
    for seed, spread in enumerate(_SPREADS, case.seed + 1):
        # Real integers and settings stay, since only the user knows which values are valid.
        drawn = case.evolve(seed=seed).inputs
        random = np.random.default_rng(seed)
        data = {
            name: random.uniform(-spread, spread, value.shape).astype(value.dtype)
            for name, value in drawn.items()
            if _is_data(case, name, value)
        }
        found.append(Probe({**drawn, **data}, usual=spread <= 1))
    distinct = {tuple((value.shape, value.tobytes()) for value in probe.feed.values()): probe for probe in found[::-1]}
    return [probe for probe in found if any(probe is kept for kept in distinct.values())]


def _is_data(case: Case, name: str, value: Array) -> bool:
    is_float = case.model.input_types[name].is_float
    is_setting = value.size <= _SETTING_SIZE and (value.ndim <= 1 or name in case.model.graph.structural)
    return is_float and not is_setting and not usage.is_mask(case.model, name)


def _points(case: Case) -> Iterator[Case]:
    yield case
    yield from (case.with_sample(sample) for sample in case.samples[1:_MOST_SAMPLES])
    spans = {axis: span for axis, span in axis_spans(case.model, case.profile).items() if span[0] != span[2]}
    if spans or case.shape_values:
        yield from (case.at_corner(corner) for corner in range(3))
    if spans:
        middle = {axis: (low + high + 1) // 2 for axis, (low, _, high) in spans.items()}
        # Sizes that move together hide a mix-up of axes, and a size of 1 is what broadcasts and squeezes.
        alone = [{axis: size} for axis, (low, _, high) in list(spans.items())[:_MOST_AXES] for size in (low or 1, high)]
        yield from (case.at(shapes_at(case.model, case.shapes, sizes)) for sizes in (middle, *alone))


def run_all(model: Model, feeds: Sequence[Feed], timeout: float) -> list[dict[str, Array] | None]:
    """The outputs for each feed, or None where it fails. Raises ReferenceFailed if the model cannot be loaded."""
    if len(feeds) > 1 and model.op_types & RANDOM_OPS:  # A session's generators move on with each run.
        return [outputs for feed in feeds for outputs in run_all(model, [feed], timeout)]
    model = widen(model)
    results: list[dict[str, Array] | None] = []
    with reference(model, timeout) as run:
        for feed in feeds:
            try:
                results.append(run(conformed(model, feed)))
            except ReferenceFailed:
                results.append(None)
    return results


def conformed(model: Model, feed: Feed) -> dict[str, Array]:
    """This model's share of the tensors, in its own types."""
    own = ((name, kind) for name, kind in model.input_types.items() if name in feed)
    return {name: feed[name].astype(kind.dtype, copy=False) for name, kind in own}
