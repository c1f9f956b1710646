import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from make_data import vocoder
from support import CASES, FAILING, blamed, by_rule, load_case, sampled, text_model
from test_worker import HANG, PLUGIN, SEGFAULT, posix, troubled

import trtlab
from trtlab._base import progress
from trtlab._runtime import cache
from trtlab._runtime.trial import attempt

TRAP = {f"/blocks.7/{op}" for op in ("Conv", "Shape", "ConstantOfShape", "Add")}
pytestmark = pytest.mark.usefixtures("no_gpu")


def ops(result):
    return [node.op_type for node in result.case.model.graph.by_name.values()]


@pytest.mark.parametrize(
    "name", sampled([*(n for n in FAILING if n != "profile-on-static-axis"), "reshape-batch-at-max"], 2)
)
def test_a_failing_case_reduces_to_a_file_that_fails_the_same_way_with_no_flags(name, tmp_path):
    case = load_case(name)
    result = trtlab.reduce(case, tmp_path / "small.onnx")
    assert result.case.model.node_count <= 8
    assert result.minimal and result.verified
    if name != "external-data-missing":
        onnx.checker.check_model(tmp_path / "small.onnx")
    before, after = attempt(case, "build"), attempt(trtlab.load(tmp_path / "small.onnx"), "build")
    assert (before.complaints or before.foretold)[0].signature == (after.complaints or after.foretold)[0].signature


def test_an_error_that_names_no_node_is_located_by_diagnose():
    assert blamed(trtlab.diagnose(trtlab.example("vocoder"))) == TRAP


def test_the_trigger_and_the_search_are_reported():
    result = trtlab.reduce(trtlab.example("vocoder"))
    assert set(result.nodes) == TRAP
    assert result.triggers == ("only while `frames` is dynamic",)
    removed = [name for step in result.steps for name in step.removed]
    assert len(removed) == len(set(removed)) == result.original.model.node_count - 4
    assert len(result.to_frame()) == len(result.steps) == len(result.plot().lines[0].get_xdata()) - 1


def test_a_size_threshold_is_found():
    case = trtlab.load(trtlab.example("classifier"), profile="images:1x3x32x32:6x3x32x32:8x3x32x32")
    small = trtlab.reduce(case, predicate=lambda part: any(shape[0] > 2 for shape in part.shapes.values()))
    assert small.triggers == ("only above `batch` 2",)


def test_a_precision_trigger_is_found():
    result = trtlab.reduce(
        trtlab.load(trtlab.example("classifier"), precision="fp16"), predicate=lambda c: c.precision == "fp16"
    )
    assert (result.triggers, len(result.nodes)) == (("only in FP16",), 1)


@pytest.mark.parametrize(
    ("finding", "op"), [(None, "Transpose"), ("topk-limit", "TopK"), ("/head/ScatterND", "ScatterND")]
)
def test_any_finding_can_be_chosen(finding, op):
    assert ops(trtlab.reduce(trtlab.example("detector"), finding=finding)) == [op]


def test_a_finding_that_is_not_there_lists_those_that_are():
    with pytest.raises(trtlab.InputError, match="uint8-intermediate, scatter-reduction, topk-limit"):
        trtlab.reduce(trtlab.example("detector"), finding="crash")


def test_a_failure_inside_a_body_leaves_the_body_behind():
    model = text_model("""g (float[3,3] x) => (float[3,3] y) <int64 n = {3}, bool go = {1}> {
        y = Loop (n, go, x) <body = b (int64 i, bool c, float[3,3] old) => (bool more, float[3,3] new) {
            more = Identity(c)
            r = Relu(old)
            d = Det(r)
            new = Add(r, d) }> }""")
    assert ops(trtlab.reduce(model)) == ["Det"]


def test_large_weights_shrink():
    model = text_model("g (float[4,600] x) => (float[4,700] y) { y = custom.Mine(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((600, 700), np.float32), "w"))
    assert trtlab.reduce(model).case.to_onnx().ByteSize() < 500


@posix
@pytest.mark.parametrize(("kind", "rule", "timeout"), [(SEGFAULT, "crash", 60), (HANG, "timeout", 0.4)])
def test_a_crash_and_a_hang_reduce(kind, rule, timeout, tmp_path):
    result = trtlab.reduce(trtlab.load(troubled(kind), plugins=PLUGIN, timeout=timeout), tmp_path / "small.onnx")
    assert (result.nodes, result.findings[0].rule) == (("mine",), rule)
    assert trtlab.diagnose(tmp_path / "small.onnx").errors[0].rule == rule


def test_a_strangers_files_never_bring_a_plugin(tmp_path):
    trtlab.load(troubled(), plugins=PLUGIN, target="rtx").save(tmp_path / "mine" / "model.onnx")
    shutil.copytree(tmp_path / "mine", tmp_path / "theirs")
    assert trtlab.load(tmp_path / "mine" / "model.onnx").options.plugins
    assert not trtlab.load(tmp_path / "theirs" / "model.onnx").options.plugins
    assert "trouble.py" not in (tmp_path / "theirs" / "model.trtlab.json").read_text()


def test_a_model_that_does_not_fail_gets_a_plain_message_and_no_file(cli, tmp_path):
    run = cli("reduce", trtlab.example("classifier"), "-o", tmp_path / "out" / "small.onnx")
    assert (run.status, run.out) == (1, "")
    assert "does not fail" in run.err
    assert not (tmp_path / "out").exists()


def test_the_users_model_is_never_the_output(cli, tmp_path):
    model = shutil.copy(trtlab.example("detector"), tmp_path)
    assert cli("reduce", model, "-o", model).status == 2


@posix
def test_a_shell_command_can_be_the_check(cli, tmp_path):
    run = cli(
        "reduce", trtlab.example("classifier"), "-o", tmp_path / "s.onnx", "--check", "! grep -q Softmax {}", "--json"
    )
    assert (run.status, run.json["nodes"], run.json["minimal"]) == (0, ["/head/Softmax"], True)
    assert (
        cli("reduce", trtlab.example("classifier"), "-o", tmp_path / "t.onnx", "--check", "no-such-command").status == 2
    )


def test_an_interrupt_returns_the_best_so_far_and_a_rerun_resumes():
    case = trtlab.load(vocoder())
    job = progress.Job(lambda message: job.cancelled.set() if message.startswith("Trial 8:") else None)
    with progress.watching(job):
        stopped = trtlab.reduce(case, jobs=1)
    assert not stopped.minimal and "reduction-stopped" in by_rule(stopped)
    assert 4 < len(stopped.nodes) < case.model.node_count
    resumed = trtlab.reduce(case, jobs=1)
    assert (set(resumed.nodes), resumed.cached >= 7) == (TRAP, True)


def test_a_spent_budget_still_gives_a_failing_model():
    result = trtlab.reduce(trtlab.example("detector"), budget=1e-6)
    assert (result.minimal, result.verified, result.case.model.node_count) == (
        False,
        True,
        result.original.model.node_count,
    )


def test_trials_side_by_side_reach_the_same_nodes():
    assert set(trtlab.reduce(trtlab.example("vocoder"), jobs=2).nodes) == TRAP


def test_a_damaged_cache_is_replaced(cli):
    cache.cache_file().parent.mkdir(parents=True)
    cache.cache_file().write_bytes(b"not a database" * 100)
    assert trtlab.reduce(trtlab.example("detector")).minimal
    assert trtlab.reduce(trtlab.example("detector")).cached
    assert cli("cache", "--clear").status == 0
    assert not cache.cache_file().exists()


def test_plain_tensorrt_refuses_the_reduced_file(tmp_path):
    trtlab.reduce(CASES / "scatternd-add" / "model.onnx", tmp_path / "small.onnx")
    script = """import sys, tensorrt_rtx as trt
logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
builder = trt.Builder(logger)
network = builder.create_network(0)
parser = trt.OnnxParser(network, logger)
parser.parse_from_file(sys.argv[1])
print(parser.get_error(0))"""
    assert b"ScatterND with reduction" in subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "small.onnx"]
    )


def test_a_fault_among_many_like_blocks_is_found_without_halving():
    from make_data import vocoder

    result = trtlab.reduce(vocoder(30, faulty_block=17))
    first = next(step for step in result.steps if step.accepted)
    assert (first.move, len(result.nodes)) == ("keep one of each kind", 4) and first.nodes < 50


def test_a_failure_only_in_a_guessed_range_is_told_how_to_reduce():
    with pytest.raises(trtlab.TrtlabError, match="give the range yourself"):
        trtlab.reduce(CASES / "reshape-batch-at-max" / "model.onnx")
