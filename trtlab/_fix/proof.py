"""Whether repaired models still compute what the original does, under ONNX Runtime."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from trtlab._case.case import Case
from trtlab._case.ranges import input_axes
from trtlab._compare.metrics import difference
from trtlab._graph import precision
from trtlab._graph.weights import Array
from trtlab._rewrites.batch import at_batch, exported_batch
from trtlab._rewrites.probes import Probe, probes, run_all
from trtlab._rewrites.profile import fitted
from trtlab._runtime.reference import Feed, ReferenceFailed

#: A constant of a rewrite is rounded to the graph's own narrow type.
_NARROW_TOLERANCE = 1e-2
_MOST_ROWS = 16
Values = dict[str, Array]


@dataclass(frozen=True)
class Match:
    """The worst that was seen, over all outputs and inputs."""

    #: Relative L2 for floats; for anything else, the share of elements that differ.
    relative_error: float
    max_abs_error: float
    #: How many sets of inputs were compared, and at how many sets of shapes.
    inputs: int
    points: int


def chain(cases: Sequence[Case], feeds: Sequence[Feed]) -> list[Values | None]:
    """For each feed, every tensor that goes into or comes out of the models; None where one of them fails."""
    flowing: list[Values | None] = [dict(feed) for feed in feeds]
    for case in cases:
        results = iter(run_all(case.model, [feed for feed in flowing if feed is not None], case.options.timeout))
        steps = ((feed, None if feed is None else next(results)) for feed in flowing)
        flowing = [None if feed is None or made is None else feed | made for feed, made in steps]
    return flowing


class Prover:
    def __init__(self, original: Case, frozen: Mapping[str, Array]) -> None:
        self._case = case = fitted(original)
        self._outputs = list(case.model.graph.outputs)
        self._floor = _NARROW_TOLERANCE if precision.narrow_types(case.model) else 0.0
        self.probes = [Probe({**probe.feed, **frozen}, probe.usual) for probe in probes(case)]
        #: Why the original gives nothing to compare with, if that is so.
        self.obstacle = ""
        try:
            self._expected = run_all(case.model, [probe.feed for probe in self.probes], case.options.timeout)
        except ReferenceFailed as failure:
            self._expected, self.obstacle = [None] * len(self.probes), f"ONNX Runtime cannot load it: {failure}"
            return
        if None in self._expected and case.profile and (batch := exported_batch(case)):
            self.probes.append(Probe({**at_batch(case, batch).inputs, **frozen}))
            self._expected += run_all(case.model, [self.probes[-1].feed], case.options.timeout)
        if not any(self._expected):
            self.obstacle = "ONNX Runtime fails on it with every input that was tried."
        elif not any(value.size for found in self._expected if found for value in found.values()):
            self.obstacle = "Its outputs were empty for every input that was tried. Give real ones with --inputs."

    def measure(self, cases: Sequence[Case], tables: Mapping[str, Array]) -> Match | None:
        """None if nothing could be compared. A failure where the original runs is an infinite error."""
        if not any(self._expected):
            return None
        try:
            results = chain(cases, [probe.feed for probe in self.probes])
        except ReferenceFailed:
            return Match(math.inf, math.inf, 0, 0)
        pairs, points = [], set()
        for probe, want, got in zip(self.probes, self._expected, results, strict=True):
            if want is None and got is not None:
                want = self._row_by_row(probe.feed, got)
            if want is not None:
                if got is None or not got.keys() >= want.keys():
                    return Match(math.inf, math.inf, 0, 0)
                pairs.append(({name: tables[name][got[name]] if name in tables else got[name] for name in want}, want))
                points.add(tuple(value.shape for value in probe.feed.values()))
        errors = [_errors([(got[name], want[name]) for got, want in pairs]) for name in pairs[0][1]]
        relative, absolute = (max(column) for column in zip(*errors, strict=True))
        return Match(relative, absolute, len(pairs), len(points)) if not self.obstacle or relative else None

    def accepts(self, match: Match, tolerance: float) -> bool:
        return match.relative_error <= max(tolerance, self._floor)

    def _row_by_row(self, feed: Feed, got: Values) -> Values | None:
        """Where only the repaired model takes a batch, the original is run on each of its rows."""
        axes = input_axes(self._case.model)
        batched = [name for name in feed if axes[name] and isinstance(axes[name][0], str)]
        counts = {len(feed[name]) for name in batched}
        if len(counts) != 1 or not 1 < (count := counts.pop()) <= _MOST_ROWS:
            return None
        feeds = [{**feed, **{name: feed[name][at : at + 1] for name in batched}} for at in range(count)]
        rows = run_all(self._case.model, feeds, self._case.options.timeout)
        if not all(rows) or not (whole := [row for row in rows if row]):
            return None
        joined = {}
        for name in self._outputs:
            grown = [at for at, (a, b) in enumerate(zip(whole[0][name].shape, got[name].shape, strict=False)) if a != b]
            if not grown:  # It sums over the batch, or does not depend on it.
                return None
            try:
                joined[name] = np.concatenate([row[name] for row in whole], grown[0])
            except ValueError:
                return None
        return joined


def _errors(pairs: Sequence[tuple[Array, Array]]) -> tuple[float, float]:
    if any(got.shape != want.shape for got, want in pairs):
        return math.inf, math.inf
    if pairs[0][1].dtype.kind != "f":
        differing = sum(int((got != want).sum()) for got, want in pairs)
        numeric = pairs[0][1].dtype.kind in "iu"
        largest = (
            max(np.abs(got.astype(float) - want).max(initial=0) for got, want in pairs) if numeric else differing > 0
        )
        return differing / max(sum(want.size for _, want in pairs), 1), float(largest)
    found = [difference(got, want) for got, want in pairs]
    return max(each.badness for each in found), max(each.max_abs_error for each in found)
