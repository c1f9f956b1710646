"""An engine's outputs that were saved on another machine, as the subject of a comparison; and saving ours."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trtlab._base import progress
from trtlab._base.errors import InputError, TrtlabError
from trtlab._base.files import PathLike, companion, expanded
from trtlab._base.sources import recording_sources
from trtlab._base.wording import counted, listing
from trtlab._base.writing import checked_output, writing
from trtlab._case.case import Case
from trtlab._formats.equivalents import Equivalents
from trtlab._formats.polygraphy_files import SavedRun, inputs_json, read_runs, results_json
from trtlab._knowledge.catalog import rule
from trtlab._knowledge.findings import Evidence, Finding
from trtlab._knowledge.steps import NextStep
from trtlab._runtime.metrics import difference
from trtlab._work.compare.backends import Backend, Reference, TensorReader, Values, narrow_format
from trtlab._work.compare.outputs import random_tensors
from trtlab._work.compare.samples import is_among
from trtlab._work.compare.scan import TensorScan, comparable_tensors, tensor_bytes

#: Two releases of ONNX Runtime on the same inputs are closer than this.
_SAME_INPUTS = 0.01
#: The tensors, their text and the whole file are in memory at once.
_JSON_COPIES = 5
_SIMULATED_RUNNERS = ("onnxrt", "trtlab: a simulation")


@dataclass
class Saved(Backend):
    """It can give only the tensors that were saved, for the inputs that they were saved with."""

    run: SavedRun = SavedRun("", ())  # noqa: RUF009
    file: str = ""

    @property
    def label(self) -> str:
        is_an_engine = self.run.runner.startswith("trt-runner")
        return f"{'the results' if is_an_engine else self.run.runner} in {self.file}"

    @property
    def tensors(self) -> set[str]:
        return set(self.run.samples[0])

    def on(self, case: Case, feeds: Sequence[Values] | None = None) -> "Saved":
        if case.model is not self.case.model or feeds is not self.feeds:
            raise TrtlabError("Saved outputs cannot be run again.")
        return self

    @contextmanager
    def probe(self, names: Sequence[str]) -> Iterator[TensorReader]:
        yield TensorReader(self.run.samples.__getitem__)

    def values(self, names: Sequence[str], sample: int = 0) -> Values:
        if lacking := [name for name in names if name not in self.run.samples[sample]]:
            raise TrtlabError(f"{self.file} does not hold {listing(lacking)}.")
        return self.run.samples[sample]


def saved_subject(case: Case, source: PathLike, most: int | None) -> tuple[Saved, list[Finding]]:
    """Its case has the inputs that were saved, and the precision that the values show."""
    path = expanded(source)
    if (path / "outputs.json").is_file():  # The folder in which the command that trtlab prints was run.
        path /= "outputs.json"
    with recording_sources() as sources:
        runs = read_runs(path)
    run = next((each for each in runs if not each.runner.startswith("onnxrt")), runs[0])
    case = _with_inputs(case.with_sources(sources | case.sources), path)
    if len(case.samples) < len(run.samples):
        raise InputError(
            f"{path} has {counted(len(run.samples), 'sample')}, and the inputs only {len(case.samples)}. "
            "Give the file that --save-inputs wrote in the same run."
        )
    graph, feeds = case.model.graph, [case.with_sample(each).inputs for each in case.samples[: len(run.samples)]][:most]
    if graph.outputs.keys().isdisjoint(run.samples[0]):
        raise InputError(
            f"{path} holds {listing(run.samples[0], 4)}, and none of the model's outputs: {listing(graph.outputs, 4)}."
        )
    samples = [_typed(case, sample) for sample in run.samples[: len(feeds)]]
    if odd := [at for at, sample in enumerate(samples) if sample.keys() != samples[0].keys()]:
        raise InputError(f"In {path}, sample {odd[0]} has other tensors than the first.")
    _check_inputs(case, feeds[0], runs, path)
    lines = [f"It holds {len(samples[0]):,} of the model's {counted(len(graph.producer), 'tensor')}."]
    doubts = []
    if not narrow_format(case) and _is_fp16(samples[0]):
        if case.settings.origin("precision") == "default":
            case = case.evolve(precision="fp16")
            lines.append("Its values are those of FP16, so that is taken as the precision.")
        else:
            detail = f"Its values are those of FP16, but the precision is given as {case.precision}."
            doubts.append(rule("saved-from-another-run").finding("predicted", detail))
    evidence: Evidence = "simulated" if run.runner.startswith(_SIMULATED_RUNNERS) else "observed"
    note = rule("saved-outputs").finding(evidence, "\n".join(lines))
    return Saved(case, feeds, evidence, None, SavedRun(run.runner, samples), path.name), [
        note,
        *doubts,
        *_left_out(case, run, runs),
    ]


def with_doubts(culprit: Finding, scan: TensorScan) -> list[Finding]:
    """The culprit in saved outputs, whose next step needs the machine that made them; and why it may be none."""
    if (step := culprit.next_step) and step.command in ("reduce", "report"):
        sentence = "With the machine that made the file as the target: {call}"
        culprit = culprit.changed(next_step=NextStep(step.command, (*step.options, ("target", "TARGET")), sentence))
    if culprit.rule != "wrong-kernel" or any(map(scan.sources, culprit.tensors)):
        return [culprit]
    detail = (
        f"The error starts at {culprit.nodes[0]}, which reads the model's inputs. Other inputs would look the same."
    )
    return [culprit, rule("saved-from-another-run").finding("predicted", detail)]


def _left_out(case: Case, run: SavedRun, runs: Sequence[SavedRun]) -> Iterator[Finding]:
    absent = [name for name in case.model.graph.outputs if name not in run.samples[0]]
    others = [each.runner for each in runs if each is not run and not each.runner.startswith("onnxrt")]
    if absent or others:
        yield rule("saved-in-part").finding("predicted", f"Left out: {listing([*absent, *others])}.", tensors=absent)


def saving_command(case: Case) -> str:
    """For the user's own data, it first says how that gets to the other machine."""
    command = Equivalents(case, case.deployed).saving()["polygraphy"]
    if not case.samples:
        return command
    first = "First add `--save-outputs fed.json` here, and copy the fed.inputs.json that it writes to that machine."
    return f"{first}\n{command} --load-inputs fed.inputs.json"


def _inputs_path(outputs: Path) -> Path:
    return companion(outputs, ".json", ".inputs.json")


def _with_inputs(case: Case, outputs: Path) -> Case:
    """Those beside the outputs count for more than those that were saved with the model, and check those given."""
    beside = (_inputs_path(outputs), outputs.with_name(outputs.name.replace("output", "input")))
    if found := next((path for path in beside if path != outputs and path.exists()), None):
        fed = case.replace(inputs=found)
        if case.settings.origin("inputs") not in ("given", "imported"):
            case = fed
        elif not is_among(fed.inputs, [case.inputs]):
            raise InputError(
                f"{found} lies beside {outputs.name}, and holds other inputs than those given. "
                "Give that file with --inputs, or move it away if it is from another run."
            )
    if not case.samples or case.generated:
        raise InputError(
            f"{outputs} does not say what the engine was fed. Give that with --inputs, for {listing(case.generated)}. "
            f"This saves both files:\n    {saving_command(case)}"
        )
    return case


def _typed(case: Case, sample: Values) -> Values:
    """The model's own tensors. trtexec prints every type as plain numbers."""
    kinds = case.model.quick_types
    own = {name: value for name, value in sample.items() if name in case.model.graph.producer}
    whole = (name for name in own if name in kinds and kinds[name].is_integer and np.isfinite(own[name]).all())
    return own | {name: own[name].astype(kinds[name].dtype) for name in whole}


def _is_fp16(sample: Values) -> bool:
    """Whether most of the tensors that have fractions would lose nothing in FP16."""
    floats = [value for value in sample.values() if value.dtype.kind == "f" and value.size > 8]
    with np.errstate(all="ignore"):
        fine = [value for value in floats if (np.nan_to_num(value * 64) % 1).any()]
        exact = [np.allclose(value.astype(np.float16), value, 1e-5, 0, equal_nan=True) for value in fine]
    return sum(exact) > len(exact) / 2


def _check_inputs(case: Case, feed: Values, runs: Sequence[SavedRun], path: Path) -> None:
    """Where ONNX Runtime's outputs were saved too, they show whether these are the same model and inputs."""
    saved = next((run.samples[0] for run in runs if run.runner.startswith("onnxrt")), {})
    names = [name for name in case.model.graph.outputs if name in saved and name not in random_tensors(case.model)]
    if len(runs) < 2 or not names:
        return
    own = Reference(case, [feed]).values(names)
    if not any(difference(saved[name], own[name]).within(_SAME_INPUTS) for name in names):
        raise InputError(
            f"{path} is from other inputs or another model: "
            "ONNX Runtime's outputs in that file differ from what ONNX Runtime computes here."
        )


def saving(output: PathLike | None, case: Case) -> Callable[[Backend, int], None]:
    """Check the paths now, and return what writes a back end's tensors and inputs to them."""
    paths = [] if output is None else [checked_output(output, case.files)]
    paths += [checked_output(_inputs_path(path), case.files) for path in paths]

    def save(subject: Backend, budget: int) -> None:
        if not paths:
            return
        progress.report("Saving the outputs")
        names = comparable_tensors(subject.case, subject.case)
        is_whole = _JSON_COPIES * len(subject.feeds) * sum(tensor_bytes(subject.case, names).values()) <= budget
        names = list(dict.fromkeys([*(names if is_whole else ()), *subject.case.model.graph.outputs]))
        with subject.on(subject.case, subject.feeds).probe(names) as reader:
            samples = [
                {name: value for name, value in reader.run(at).items() if name in names}
                for at in range(len(subject.feeds))
            ]
        with writing(case.files) as writer:
            writer.write(paths[0], results_json(SavedRun(f"trtlab: {subject.label}", samples)))
            writer.write(paths[1], inputs_json(subject.feeds))
        what = "every tensor" if is_whole else "only the model's outputs, since every tensor would be over --memory"
        progress.notify(f"Wrote {paths[0]} with {what}, and the inputs to {paths[1].name}.")

    return save
