"""A reduction by `polygraphy debug reduce`.

Polygraphy cuts, and asks whether each candidate fails. trtlab answers from its warm worker, so the check is for the
same failure, with the ranges and the values that the candidate's new inputs had in the whole model.
"""

import contextlib
from dataclasses import replace

from onnx import TensorProto, helper

from trtlab._base import progress
from trtlab._base.errors import TrtlabError
from trtlab._base.wording import counted
from trtlab._case.case import Case
from trtlab._formats.equivalents import CANDIDATE, fixed_shapes
from trtlab._formats.polygraphy_files import inputs_json
from trtlab._graph.editing import prune
from trtlab._graph.model import Model
from trtlab._graph.types import UNKNOWN
from trtlab._runtime.cutter import Cutter
from trtlab._runtime.polygraphy_tools import PolygraphyFailed, PolygraphyTools, ToolTimedOut, polygraphy_tools
from trtlab._work.diagnose.witness import Witness
from trtlab._work.shrinking.failures import Verdict
from trtlab._work.shrinking.problem import Step
from trtlab._work.shrinking.search import SearchRecord

#: Its linear mode takes a trial for each node, so it only tidies up after the bisection.
_MOST_NODES_ONE_BY_ONE = 60
#: Polygraphy stops at a node that leaves an optional input out. This constant then stands in while it cuts.
_BLANK = "trtlab blank"


class PolygraphyReduction:
    def __init__(self, witness: Witness, repeat: int) -> None:
        self._failure, self._repeat = witness.failure, repeat
        # Another error may stand before the wanted one, and then only a part of the model shows it.
        start = witness.cutter.case if witness.keep is None else witness.cutter.cut(witness.keep)
        self.record = SearchRecord(start, [])
        self.commands: list[str] = []
        #: What did not go as Polygraphy's manual would have it, a sentence each.
        self.obstacles: list[str] = []

    def run(self, seconds: float) -> None:
        record = self.record
        with polygraphy_tools(seconds) as tools:
            self.commands = tools.commands
            try:
                self._fold(tools)
                self._reduce(tools, "bisect")
                if record.best.model.node_count <= _MOST_NODES_ONE_BY_ONE:
                    self._reduce(tools, "linear")
            except ToolTimedOut:
                record.stopped = "budget"
            except KeyboardInterrupt:
                record.stopped = "interrupt"
                return
        progress.report("Verifying the result in a fresh process")
        record.verified = self._judge(record.best, fresh=True) == "same"
        record.minimal = record.best.model.node_count == 1

    def _judge(self, case: Case, fresh: bool = False) -> Verdict:
        verdict: Verdict = "other"
        for _ in range(self._repeat):
            if (verdict := self._failure.judge(case.uncached(), fresh)) == "same":
                break
        return verdict

    def _try(self, case: Case, move: str) -> bool:
        record = self.record
        record.trials += 1
        progress.report(f"Trial {record.trials}: {counted(record.best.model.node_count, 'node')} left; {move}")
        verdict, before, nodes = self._judge(case), record.best.model.graph.by_name, case.model.graph.by_name
        is_better = verdict == "same" and len(nodes) <= len(before)
        removed = tuple(name for name in before if name not in nodes) if is_better else ()
        record.steps.append(Step(move, len(nodes), verdict, is_better, removed))
        if is_better:
            record.best = case
        return verdict == "same"

    def _fold(self, tools: PolygraphyTools) -> None:
        """Polygraphy cuts best with fixed and folded shapes, which are kept if the failure survives them."""
        case = self.record.best
        dynamic = {name: case.shapes[name] for name in case.space.dynamic_inputs}
        if case.model.node_count == 1 or not (dynamic or case.model.graph.shape_derived):
            return
        progress.report("Folding the shapes with Polygraphy")
        tools.put("model.onnx", case.model)
        fixing = ["--override-input-shapes", *fixed_shapes(dynamic)] if dynamic else []
        try:
            tools.run(["surgeon", "sanitize", "model.onnx", "-o", "folded.onnx", "--fold-constants", *fixing])
        except PolygraphyFailed as failure:
            self.obstacles.append(f"The model was not folded. {failure}")
            return
        folded = case.with_sample(case.inputs).with_model(tools.take("folded.onnx", case.model))
        profile = replace(folded.space.profiles[case.own_profile], ranges={}, run={})
        if not self._try(folded.evolve(space=folded.space.with_profiles([profile])), "surgeon sanitize"):
            self.obstacles.append(
                "The failure does not survive fixed and folded shapes, so they were left as they are."
            )

    def _reduce(self, tools: PolygraphyTools, mode: str, names_blanks: bool = False) -> None:
        case = self.record.best
        if len(case.model.graph.nodes) == 1:
            return
        cutter, source = Cutter(case), f"before-{mode}.onnx"
        tools.put(source, _annotated(cutter, names_blanks))
        tools.put("inputs.json", inputs_json([case.inputs]))

        def fails() -> bool:
            with contextlib.suppress(TrtlabError):  # A candidate that is no valid model does not show the failure.
                candidate = _with_blanks(tools.take(CANDIDATE, case.model))
                return self._try(cutter.adopted(candidate), f"debug reduce, {mode}")
            return False

        words = ["debug", "reduce", source, "-o", f"after-{mode}.onnx", "--mode", mode, "--load-inputs", "inputs.json"]
        try:
            tools.run([*words, "--no-shape-inference"], fails)
        except PolygraphyFailed as failure:
            if "{''}" in str(failure) and not names_blanks:
                self._reduce(tools, mode, names_blanks=True)
            else:
                self.obstacles.append(str(failure))


def _annotated(cutter: Cutter, names_blanks: bool) -> Model:
    """With every tensor's type, which Polygraphy would otherwise get by running the model."""
    proto, graph = cutter.model.copy_proto(), cutter.graph
    del proto.graph.value_info[:]
    for name in graph.producer.keys() - graph.outputs.keys():
        kind = cutter.model.types.get(name, UNKNOWN)
        if (kind := kind if kind.is_known else cutter.output_type(name)).element:
            proto.graph.value_info.append(kind.declare(name))
    if names_blanks:
        proto.graph.initializer.append(helper.make_tensor(_BLANK, TensorProto.FLOAT, [0], []))
        for node in proto.graph.node:
            node.input[:] = [name or _BLANK for name in node.input]
    return cutter.model.derive(proto)


def _with_blanks(model: Model) -> Model:
    if _BLANK not in model.graph.initializers:
        return model
    proto = model.copy_proto()
    for node in proto.graph.node:
        node.input[:] = ["" if name == _BLANK else name for name in node.input]
    prune(proto.graph, inputs_too=False)
    return model.derive(proto)
