"""Passes that choose which nodes to keep.

None of them assumes that failures are monotonic: a set is adopted only when it has itself been seen to fail.
"""

from collections.abc import Collection, Iterator

from trtlab._graph import cutting, structure
from trtlab._reduce.problem import Problem

#: With no more nodes than this, removing them one at a time is as quick as anything.
_FEW = 4


def _completed(problem: Problem, nodes: Collection[int]) -> set[int]:
    """With the nodes that compute their shapes and constants, since folding those makes some failures vanish."""
    model = problem.cutter.model
    return _without_constants(problem, cutting.with_known_inputs(model, nodes) & problem.keep)


def _without_constants(problem: Problem, nodes: Collection[int]) -> set[int]:
    """A Constant that is left out becomes an initializer, which is the same to TensorRT."""
    return {at for at in nodes if problem.graph.nodes[at].op_type != "Constant"}


def near_suspects(problem: Problem) -> None:
    graph = problem.graph
    named = [at for name in problem.trials.failure.suspects for at in graph.owners.get(name, ())[:1]]
    centre = [at for at in named if at in problem.keep][:1]

    def rings() -> Iterator[set[int]]:
        yield set(centre)
        yield _completed(problem, centre)
        # What the node's shape operands are computed from, however long the way.
        structural = graph.structural_tensors(graph.ancestors(graph.written_by(centre)))
        yield _completed(
            problem, {*centre, *graph.ancestors(graph.reads[centre[0]], structural.__contains__)} & problem.keep
        )
        depth = 1
        while (
            len(ring := structure.neighbourhood(graph, centre, depth, problem.keep)) <= len(problem.keep) / 2 >= depth
        ):
            yield _completed(problem, ring)
            depth *= 2
        yield _without_constants(problem, graph.ancestors(graph.written_by(centre)) & problem.keep)

    if centre:
        problem.try_subsets(rings(), "near the named node")


def _order(problem: Problem) -> list[int]:
    return structure.branch_order(problem.graph, _without_constants(problem, problem.keep))


def bisect(problem: Problem) -> None:
    """Keep a half for as long as one fails. The middle one is for a fault that lies across the other two."""
    while len(order := _order(problem)) > _FEW:
        half, quarter = (len(order) + 1) // 2, len(order) // 4
        windows = (order[:half], order[-half:], order[quarter : quarter + half])
        if not problem.try_subsets((_completed(problem, window) for window in windows), "keep a half"):
            parts = structure.components(problem.graph, set(order))
            if len(parts) > 4 or not problem.try_subsets(parts if len(parts) > 1 else (), "keep one part"):
                return


def remove_stretches(problem: Problem) -> None:
    """For a fault whose nodes lie far apart: drop ever shorter stretches from between and around them."""
    length = len(_order(problem)) // 3
    while length > 1:
        order = _order(problem)
        stretches = [order[start : start + length] for start in range(0, len(order), length)]
        _remove_each(problem, stretches[::-1], "drop a stretch")
        length = min(length // 2, len(problem.keep) // 3)


def remove_single_nodes(problem: Problem) -> None:
    """Ends only when no single node can go."""
    problem.try_subsets([_without_constants(problem, problem.keep)], "store the constants")
    while _remove_each(problem, [[at] for at in sorted(problem.keep, reverse=True)], "drop one node"):
        pass


def _remove_each(problem: Problem, groups: list[list[int]], move: str) -> bool:
    """One sweep, which goes on from where the last removal was and does not start again."""
    before = problem.keep
    while problem.try_subsets((problem.keep.difference(group) for group in groups), move):
        gone = next((at for at, group in enumerate(groups) if problem.keep.isdisjoint(group)), 0)
        groups = groups[gone + 1 :]
    return problem.keep != before
