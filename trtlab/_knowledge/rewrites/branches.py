"""An If that asks about sizes, as `squeeze` exports to, replaced by one of its branches.

That is sound where the condition is constant, or where the branches differ only in the shape that they give.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

from onnx import GraphProto, NodeProto

from trtlab._case.case import Case
from trtlab._graph import walk
from trtlab._graph.index import Graph
from trtlab._graph.operands import MEASURING_OPS, RESHAPING_OPS
from trtlab._knowledge.rewrites.declined import Declined, Unrelated, nearest
from trtlab._knowledge.rewrites.editor import Editor
from trtlab._knowledge.rewrites.fixed_values import conditions_in, guessed_axes, sized_by_data
from trtlab._knowledge.rewrites.probes import probes, values_on
from trtlab._knowledge.rewrites.rewrite import Proposal, Rewrite

_BRANCHES = ("else_branch", "then_branch")
_MOST_CHOICES = 8
_SETTLED = "The condition is the same at every size of the profile, but may not be outside it."
_SAME_ELEMENTS = "Both branches give the same elements, in another shape."


def with_branches(case: Case, chosen: Mapping[str, str]) -> Case:
    """The case with each of these Ifs, by name, replaced by the branch that is chosen for it."""
    editor = Editor(case, 1)
    for name, branch in chosen.items():
        editor.replace(editor.graph.by_name[name], functools.partial(_branch, branch))
    return editor.result()


def _branch(name: str, e: Editor, node: NodeProto) -> list[str]:
    return e.splice(walk.attribute(node, name), [])


def _always_taken(case: Case, node: NodeProto, unbounded: Sequence[str]) -> str | None:
    """The branch that the graph's arithmetic shows to be taken at every size of every profile, if there is one."""
    ways: set[bool | None] = set()
    for profile in range(len(case.space.profiles)):
        outcomes = conditions_in(case, profile, unbounded).outcomes(node.input[0])
        ways.add(outcomes[0].only if len(outcomes) == 1 else None)
    way = ways.pop()
    return None if way is None or ways else _BRANCHES[way]


def _sources(body: GraphProto) -> list[str]:
    """For each output of a branch, the tensor whose elements it holds, in their order."""
    makers = {name: node for node in body.node for name in node.output}
    own = {*makers, *(tensor.name for tensor in body.initializer)}
    sources = []
    for name in (value.name for value in body.output):
        while name in makers and makers[name].op_type in RESHAPING_OPS:
            name = makers[name].input[0]
        sources.append("" if name in own else name)
    return sources


def _only_reshapes(node: NodeProto) -> bool:
    one, other = (_sources(walk.attribute(node, branch)) for branch in _BRANCHES)
    return one == other and all(one)


def _needed_branch(editor: Editor, node: NodeProto) -> str | None:
    """None where both give the same elements, so that either may do. Raises Declined where both are needed."""
    case, condition = editor.case, node.input[0]
    if (fixed := editor.known(condition)) is not None:
        return _BRANCHES[bool(fixed.all())]
    if branch := _always_taken(case, node, guessed_axes(case)):
        return branch
    if _only_reshapes(node):
        return None
    if condition in sized_by_data(editor.graph):
        raise Declined("Its condition asks for a size that may depend on the data, so both branches are needed.")
    if _always_taken(case, node, ()):
        raise Declined(
            "Its condition is constant only within the range that trtlab chose. "
            "Give your own with --min-shapes, --opt-shapes and --max-shapes."
        )
    raise Declined(
        "Its branches compute different things, and its condition is not shown to be constant in the profile."
    )


def _worth_trying(case: Case, node: NodeProto) -> Sequence[str]:
    """A Squeeze fails where the axis is not 1, so a branch that was never seen to be taken is not tried."""
    condition = node.input[0]
    taken = {bool(found[condition].all()) for found in values_on(case, [condition], [p.feed for p in probes(case)])}
    return [_BRANCHES[taken.pop()]] if len(taken) == 1 else _BRANCHES


def _until_reshaped(graph: Graph, nodes: Sequence[NodeProto]) -> frozenset[str]:
    """The outputs of these Ifs, and what is computed from them before a Reshape gives it a shape of its own."""
    first = [name for node in nodes for name in node.output]
    later = graph.descendants(first, through=lambda node: node.op_type not in MEASURING_OPS | {"Reshape"})
    loose = graph.written_by(at for at in later if graph.nodes[at].op_type not in MEASURING_OPS | {"Reshape"})
    return frozenset([*first, *loose])


def _propose(case: Case, names: Sequence[str]) -> Iterator[Proposal]:
    editor = Editor(case, 1, names)
    # The fault may lie in a branch that is never taken.
    blamed = {node.name for node in editor.nodes_named(names)}
    ifs = (node for node in editor.graph.by_name.values() if node.op_type == "If")
    at_fault = [node for node in ifs if any(inner.name in blamed for inner in walk.nested([node]))]
    if not at_fault:
        raise Unrelated("The fault is not in an If.")
    needed: dict[str, str | None] = {}
    for node in at_fault:
        with editor.keeping_refusal(), editor.examining(node):
            if node.input[0] not in editor.graph.constants | editor.graph.shape_derived:
                raise Declined(f"The condition of {node.name} depends on the data, so both branches are needed.")
            needed[node.name] = _needed_branch(editor, node)
    if not needed:
        raise nearest(editor.refusals)
    settled = {name: branch for name, branch in needed.items() if branch}
    free = [editor.graph.by_name[name] for name in needed if name not in settled]
    choices = [_worth_trying(editor.case, node) for node in free]
    for choice in itertools.islice(itertools.product(*choices), _MOST_CHOICES):
        chosen = {node.name: branch for node, branch in zip(free, choice, strict=True)}
        yield Proposal(
            (with_branches(editor.case, settled | chosen),),
            " ".join(note for note, applies in ((_SETTLED, settled), (_SAME_ELEMENTS, chosen)) if applies),
            guesses=any(len(each) > 1 for each in choices),
            reshaped=_until_reshaped(editor.graph, free),
            never_taken=frozenset((name, other) for name in settled for other in _BRANCHES if other != settled[name]),
        )


REWRITE = Rewrite(
    "take-one-branch",
    "Replace an If that depends on sizes by one of its branches",
    "Index instead of squeezing (`x[:, 0]`), or leave the `squeeze` out.",
    _propose,
)
