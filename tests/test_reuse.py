"""Work is done once: engines and verdicts come from the cache, say so, and never outlive what they rest on."""

import contextlib
import os
import shutil
import sqlite3

import numpy as np
import onnx
import pytest
from support import LABELS, load_case, text_model

import trtlab
from trtlab._runtime import cache, file_store, kept_values, pool
from trtlab._runtime.process import Died, Refused, Worker
from trtlab._runtime.timing_cache import TimingCache
from trtlab._runtime.trial import target_of
from trtlab._work.compare.backends import Reference

pytestmark = pytest.mark.usefixtures("no_gpu")

HEALTHY, FAILING = trtlab.example("classifier"), trtlab.example("detector")


@pytest.fixture
def builds(monkeypatch):
    """The real builds that are asked of TensorRT from here on."""
    seen, call = [], Worker.call

    def noting(worker, name, *positional, **arguments):
        if name == "build" and arguments["settings"] is not None:
            seen.append(arguments["settings"])
        return call(worker, name, *positional, **arguments)

    monkeypatch.setattr(Worker, "call", noting)
    return seen


def test_one_build_serves_diagnose_shapes_and_build(builds, tmp_path):
    assert trtlab.diagnose(HEALTHY).ok
    assert trtlab.sweep_shapes(HEALTHY).ok
    built = trtlab.build(HEALTHY, tmp_path / "a.engine")
    assert len(builds) == 1
    assert built.cached and "from the cache" in str(built)
    assert built.engines[0].read_bytes() == file_store.files("engine")[0].read_bytes()


def test_a_first_build_is_made_once_and_not_called_cached(builds, tmp_path):
    assert not trtlab.build(HEALTHY, tmp_path / "a.engine").cached and len(builds) == 1


@pytest.mark.parametrize("name", list(LABELS)[::5])
def test_a_cached_diagnosis_is_the_first_one_and_says_that_it_is_cached(name):
    first, second = trtlab.diagnose(load_case(name)), trtlab.diagnose(load_case(name))
    assert not first.cached and "from the cache" not in str(first)
    assert (second.findings, second.releases, second.log) == (first.findings, first.releases, first.log)
    assert ("from the cache" in str(second)) == (second.cached or second.cached_build)
    if second.cached:
        assert second.to_dict() == first.to_dict() | {"cached": True}


@pytest.mark.parametrize("model", [HEALTHY, FAILING])
def test_the_same_case_again_asks_tensorrt_nothing(model, builds, cli):
    first = cli("diagnose", model, "--json")
    builds.clear()
    second = cli("diagnose", model, "--json")
    assert (second.status, second.json["cached"], builds) == (first.status, True, [])
    for flag in ("--no-cache", "--no-resume"):
        assert cli("diagnose", model, flag, "--json").json == first.json and builds


@pytest.mark.parametrize(
    "change",
    [{"precision": "fp16"}, {"optimization_level": 0}, {"workspace": "1G"}, {"timeout": 900}, {"no_cache": True}],
)
def test_another_option_is_another_build(change, builds):
    trtlab.diagnose(HEALTHY)
    again = trtlab.diagnose(trtlab.load(HEALTHY, **change))
    assert len(builds) == 2 and not again.cached and not again.cached_build


def test_other_data_is_a_new_verdict_on_the_same_engine(builds):
    case = trtlab.load(HEALTHY)
    case = case.replace(profile=case.profile)
    trtlab.diagnose(case)
    again = trtlab.diagnose(case.replace(inputs={name: np.zeros_like(value) for name, value in case.inputs.items()}))
    assert len(builds) == 1 and not again.cached and "The build is from the cache" in str(again)


def test_a_guessed_range_and_a_given_one_have_verdicts_of_their_own():
    guessed = trtlab.diagnose(HEALTHY)
    given = trtlab.diagnose(trtlab.load(HEALTHY, profile=guessed.case.profile))
    assert not given.cached and given.findings != guessed.findings


def test_new_weights_beside_the_same_graph_are_built_again(tmp_path, builds):
    path = tmp_path / "m.onnx"
    onnx.save(onnx.load(HEALTHY), path, save_as_external_data=True, location="weights")
    trtlab.diagnose(path)
    dates = (tmp_path / "weights").stat()
    (tmp_path / "weights").write_bytes(bytes(dates.st_size))
    os.utime(tmp_path / "weights", ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert not trtlab.diagnose(path).cached and len(builds) == 2


def test_another_library_under_the_same_name_gives_its_own_verdict(older_python, tmp_path):
    older = trtlab.diagnose(trtlab.load(HEALTHY, target=f"rtx@{older_python}"))
    ours = trtlab.diagnose(HEALTHY)
    assert older.target.version != ours.target.version and not ours.cached and not ours.cached_build


def copied(file):
    shutil.copy2(file, file.with_name("copy"))
    file.with_name("copy").replace(file)


@pytest.mark.parametrize(
    "tamper",
    [copied, lambda file: file.write_bytes(b"ftrt"), lambda file: file.parent.chmod(0o777), lambda file: file.unlink()],
    ids=["copied", "changed", "open to others", "gone"],
)
def test_an_engine_that_may_be_somebody_elses_is_never_taken(tamper, builds):
    trtlab.sweep_shapes(HEALTHY)
    tamper(*file_store.files("engine"))
    assert trtlab.sweep_shapes(HEALTHY).ok and len(builds) == 2


def test_the_oldest_engines_go_at_the_cap_and_clear_takes_all(monkeypatch, cli):
    trtlab.diagnose(HEALTHY)
    (first,) = file_store.files("engine")
    monkeypatch.setenv("TRTLAB_CACHE_SIZE", f"{first.stat().st_size * 3 // 2}B")
    trtlab.diagnose(trtlab.load(HEALTHY, workspace="1G"))
    (second,) = file_store.files("engine")
    assert second != first and f"{second.stat().st_size:,} bytes" in cli("cache").out
    cli("cache", "--clear")
    monkeypatch.setenv("TRTLAB_CACHE_SIZE", "0")
    assert trtlab.diagnose(HEALTHY).ok and not file_store.files("engine")


def test_a_time_out_is_not_remembered():
    case = trtlab.load(text_model("m (float[3] x) => (float[3] y) { y = Relu(x) }"), timeout=0.0001)
    results = [trtlab.diagnose(case) for _ in range(2)]
    assert [(result.errors[0].rule, result.cached) for result in results] == [("timeout", False)] * 2


def test_a_check_of_your_own_never_sees_the_cache():
    seen = []

    def fails(case):
        seen.append(result := trtlab.diagnose(case))
        return not result.ok

    model = text_model("m (float[3,3] x) => (float y) { a = Relu(x) y = Det(a) }")
    trtlab.diagnose(model)
    assert len(trtlab.reduce(model, predicate=fails).nodes) == 1
    assert not any(result.cached or result.cached_build for result in seen)


def test_going_without_the_cache_is_not_saved_with_a_model(tmp_path):
    saved = trtlab.load(HEALTHY, no_cache=True).save(tmp_path / "m.onnx")
    assert not trtlab.load(saved).settings.no_cache


def test_a_report_after_a_diagnosis_does_not_build_the_whole_model_again(monkeypatch, tmp_path):
    case, sizes, call = trtlab.load(trtlab.example("vocoder")), [], Worker.call

    def noting(worker, name, *positional, **arguments):
        sizes.extend([len(arguments["model"])] if name == "build" else [])
        return call(worker, name, *positional, **arguments)

    monkeypatch.setattr(Worker, "call", noting)
    whole = len(case.model.serialized)
    trtlab.diagnose(case)
    assert trtlab.report(case, tmp_path / "bug.zip").reduction.verified and sizes.count(whole) == 1
    trtlab.report(case.replace(no_cache=True), tmp_path / "bug.zip")
    assert sizes.count(whole) == 2


def failing_once(monkeypatch, error):
    call, errors = Worker.call, [error]

    def failing(worker, name, transcript, *positional, **arguments):
        if name == "build" and arguments["settings"] is not None and errors:
            transcript.stage = "build"
            raise errors.pop()
        return call(worker, name, transcript, *positional, **arguments)

    monkeypatch.setattr(Worker, "call", failing)


TINY = "m (float[3] x) => (float[3] y) { y = Relu(x) }"


@pytest.mark.parametrize("release", [None, "8.6"])
@pytest.mark.parametrize(
    "error",
    [
        Refused("all CUDA-capable devices are busy or unavailable", {}),
        Refused("OSError: No space left on device", {}),
        Refused("MemoryError: std::bad_alloc", {}),
        Died(-11),
    ],
    ids=str,
)
def test_trouble_of_the_machine_is_not_taken_for_the_models(error, release, monkeypatch):
    case = trtlab.load(text_model(TINY, 17), release=release)
    failing_once(monkeypatch, error)
    trtlab.diagnose(case)
    second = trtlab.diagnose(case)
    assert second.ok and not second.cached


def test_going_without_the_cache_replaces_what_was_there(monkeypatch, capsys):
    case = trtlab.load(text_model(TINY))
    failing_once(monkeypatch, Refused("Assertion tactics.size() > 0 failed.", {}))
    assert not trtlab.diagnose(case).ok and not trtlab.diagnose(case).ok
    assert trtlab.sweep_shapes(case) and "is from the cache" in capsys.readouterr().err
    assert trtlab.diagnose(case.replace(no_cache=True)).ok
    assert trtlab.diagnose(case).ok


def test_a_case_that_is_held_sees_its_weights_written_again(tmp_path):
    onnx.save(onnx.load(HEALTHY), tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    case = trtlab.load(tmp_path / "m.onnx")
    first = trtlab.build(case, tmp_path / "a.engine")
    (tmp_path / "weights").write_bytes(bytes((tmp_path / "weights").stat().st_size))
    second = trtlab.build(case, tmp_path / "b.engine")
    assert not second.cached and first.engines[0].read_bytes() != second.engines[0].read_bytes()


def test_a_new_variable_reaches_tensorrt(monkeypatch):
    with pool.lease(trtlab.load(HEALTHY).target) as before:
        pass
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    with pool.lease(trtlab.load(HEALTHY).target) as after:
        assert after.variables["NVIDIA_TF32_OVERRIDE"] == "0" and not before.alive


def test_a_damaged_record_is_passed_over_and_a_wrong_size_is_refused_at_once(monkeypatch, builds):
    trtlab.diagnose(HEALTHY)
    with contextlib.closing(sqlite3.connect(cache.cache_file())) as database, database:
        database.execute("UPDATE trials SET verdict = substr(verdict, 1, 20)")
    assert trtlab.diagnose(HEALTHY).ok and len(builds) == 2
    monkeypatch.setenv("TRTLAB_CACHE_SIZE", "plenty")
    with pytest.raises(trtlab.InputError, match="TRTLAB_CACHE_SIZE"):
        trtlab.sweep_shapes(HEALTHY)
    assert len(builds) == 2


def test_slow_reference_values_serve_another_precision_but_not_other_data(monkeypatch):
    monkeypatch.setattr(kept_values, "_WORTH_KEEPING_SECONDS", 0)
    opened, call = [], Worker.call
    monkeypatch.setattr(Worker, "call", lambda *given, **named: opened.append(given[1]) or call(*given, **named))
    model = text_model("m (float[3] x) => (float[3] file, bool[3] b) { file = Relu(x) b = Less(x, file) }")
    case = trtlab.load(model, inputs={"x": np.float32([-1, 0, 2])})

    def runs_of(case):
        opened.clear()
        values = Reference(case, [case.inputs]).values(["b", "file"])
        np.testing.assert_array_equal(values["file"], np.maximum(case.inputs["x"], 0), strict=True)
        np.testing.assert_array_equal(values["b"], case.inputs["x"] < 0, strict=True)
        return opened.count("open")

    others = [case.replace(precision="fp16"), case.replace(inputs={"x": np.float32([3, -1, 0])}), case.uncached()]
    assert list(map(runs_of, [case, *others])) == [1, 0, 1, 1]


def test_timings_serve_other_models_but_not_other_build_options(cli):
    case = trtlab.load(HEALTHY)
    target = target_of(case)
    TimingCache(case, target).write(b"timings")
    others = [trtlab.load(FAILING), case.replace(optimization_level=0), case.replace(workspace="1G")]
    assert [TimingCache(each, target).read() for each in others] == [b"timings", b"", b""]
    cli("cache", "--clear")
    assert TimingCache(case, target).read() == b""


def test_without_the_cache_a_command_still_builds_only_once(builds, tmp_path):
    trtlab.diagnose(HEALTHY)
    built = trtlab.build(trtlab.load(HEALTHY, no_cache=True), tmp_path / "a.engine")
    assert built.ok and not built.cached and len(builds) == 2


def test_an_engine_from_the_cache_needs_no_builder(monkeypatch, tmp_path):
    trtlab.diagnose(HEALTHY)
    pool.stop_workers()
    asked, call = [], Worker.call
    monkeypatch.setattr(Worker, "call", lambda *given, **named: asked.append(given[1]) or call(*given, **named))
    assert trtlab.build(HEALTHY, tmp_path / "a.engine").cached
    assert "start" in asked and "warm_up" not in asked
    assert trtlab.build(trtlab.load(HEALTHY, workspace="1G"), tmp_path / "b.engine").ok and "warm_up" in asked


def test_a_range_that_tensorrt_has_no_use_for_costs_no_second_build(builds, tmp_path):
    model = text_model("""m (int64 n, float[3] x) => (float[3] y) <bool yes = {1}> { y = Loop(n, yes, x) <body =
        step (int64 i, bool go, float[3] a) => (bool on, float[3] b) { on = Identity(go) b = Tanh(a) }> }""")
    for number, no_cache in enumerate((False, True), 1):
        case = trtlab.load(model, no_cache=no_cache)
        built = trtlab.build(case, tmp_path / "a.engine")
        assert case.shape_values and not built.cases[0].shape_values
        assert built.ok and not built.cached and len(builds) == number
