"""A repair is called exact only where the check exercised the change."""

import dataclasses
import functools
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from onnx import numpy_helper
from onnxruntime import quantization
from support import by_rule, text_model

import trtlab
from trtlab._knowledge.catalog import rule
from trtlab._knowledge.rewrites import catalog
from trtlab._knowledge.rewrites.branches import with_branches
from trtlab._knowledge.rewrites.declined import Declined
from trtlab._knowledge.rewrites.editor import Editor
from trtlab._knowledge.rewrites.fixed_values import conditions_in
from trtlab._knowledge.rewrites.probes import run_all
from trtlab._knowledge.rewrites.rewrite import Proposal, each_node
from trtlab._runtime.noise import with_stored_noise
from trtlab._work.fix import search
from trtlab._work.fix.agreement import Mismatch
from trtlab._work.fix.check import Original, StepCheck

pytestmark = pytest.mark.usefixtures("no_gpu")


def plant(monkeypatch, rewrite, propose):
    real = catalog.rewrites()[rewrite]
    monkeypatch.setitem(catalog.rewrites(), rewrite, dataclasses.replace(real, propose=propose))


def checked(case, proposal):
    return StepCheck(case, proposal, is_exact=True).run(Original(case, {}, by_rows=False).feeds)


def branching(then="o = Squeeze(x, zeros)", otherwise="p = Transpose<perm=[0,1,3,2]>(x)", size=1, last="Relu"):
    return text_model(
        f"""g (float[B,1,8,8] x, float[B,1,8,8] attention_mask) => (float[?,64] y)
        <int64 zero = {{0}}, int64[1] zeros = {{0}}, int64 size = {{{size}}}, int64[2] rows = {{-1,64}}, float level = {{128}}> {{
        s = Shape(x) b = Gather(s, zero) c = Equal(b, size)
        [it] z = If(c) <then_branch = t() => (float[] o) {{ {then} }}, else_branch = e() => (float[] p) {{ {otherwise} }}>
        r = Reshape(z, rows) d = Sub(r, level) y = {last}(d) }}"""
    )


def batches(model, low, high):
    return trtlab.load(
        model, profile={name: [(n, 1, 8, 8) for n in (low, low + 1, high)] for name in ("x", "attention_mask")}
    )


RARE = {"then": "n = Neg(x) o = Unsqueeze(n, zeros)", "otherwise": "p = Identity(x)", "size": 100}
#: The formula for a determinant ends at 8 rows.
UNSUPPORTED = RARE | {"then": "rows2 = Concat<axis=2>(x, x) big = Concat<axis=3>(rows2, rows2) o = Det(big)"}
NEEDING_BOTH = {
    "outputs of zeros": {},
    "outputs of NaN": {"last": "Log"},
    "a mask of ones": {"otherwise": "p = Mul(x, attention_mask)"},
    "a rare size": RARE,
}


@pytest.mark.parametrize("name", NEEDING_BOTH)
def test_a_branch_that_is_taken_at_some_size_stays(name):
    result = trtlab.fix(batches(branching(**NEEDING_BOTH[name]), 1, 200), allow="all")
    assert not result.ok and not result.applied
    assert "not shown to be constant" in by_rule(result)["repair-declined"].message


@pytest.mark.parametrize("branch", ["then_branch", "else_branch"])
@pytest.mark.parametrize("name", NEEDING_BOTH)
def test_the_check_alone_notices_that_such_a_branch_is_gone(name, branch):
    case = batches(branching(**NEEDING_BOTH[name]), 1, 200)
    with pytest.raises(Mismatch):
        checked(case, Proposal((with_branches(case, {"it": branch}),), reshaped=frozenset("z")))


def test_a_branch_goes_where_the_profile_leaves_its_size_out():
    result = trtlab.fix(batches(branching(**UNSUPPORTED), 1, 99))
    exact = {change.rewrite: change.to_dict()["exact"] for change in result.applied}
    assert result.ok and exact["take-one-branch"]
    assert "checked on" in str(result) and "proved" not in str(result)


def test_a_range_that_trtlab_chose_does_not_settle_a_condition():
    result = trtlab.fix(branching(**UNSUPPORTED))
    assert not result.ok and "--min-shapes" in by_rule(result)["repair-declined"].message


def test_branches_with_the_same_elements_stay_where_a_later_node_minds_the_rank():
    model = branching(otherwise="p = Identity(x)")
    softmax = text_model("g (float[] z) => (float[] m) { m = Softmax<axis=2>(z) }").graph.node[0]
    model.graph.node.insert(4, softmax)
    model.graph.node[5].input[0] = "m"
    assert not trtlab.fix(batches(model, 1, 4)).applied
    assert trtlab.fix(batches(branching(otherwise="p = Identity(x)"), 1, 4)).ok


@pytest.mark.parametrize(
    ("condition", "formula"),
    [
        ("c = Equal(t, k)", lambda t, k: t == k),
        ("m = Mod(t, k) c = Equal(m, seven)", lambda t, k: t % k == 7),
        ("h = Div(t, seven) c = Greater(h, k)", lambda t, k: t // 7 > k),
        ("d = Sub(seven, t) h = Div(d, k) c = Cast<to=9>(h)", lambda t, k: int((7 - t) / k) != 0),
        ("n = Size(x) l = LessOrEqual(n, k) c = Not(l)", lambda t, k: 3 * t > k),
        ("j = Concat<axis=0>(x, x) u = Shape(j) v = Gather(u, zero) c = Equal(v, k)", lambda t, k: 2 * t == k),
    ],
)
def test_reasoning_about_a_condition_agrees_with_trying_every_size(condition, formula):
    random = np.random.default_rng(0)
    for _ in range(12):
        k, low, stride = (int(random.integers(1, high)) for high in (60, 30, 4))
        sizes = range(low * stride, (low + int(random.integers(1, 60))) * stride + 1, stride)
        model = text_model(
            f"""g (float[T,3] x) => (bool c) <int64 zero = {{0}}, int64 seven = {{7}}, int64 k = {{{k}}}> {{
            s = Shape(x) t = Gather(s, zero) {condition} }}"""
        )
        case = trtlab.load(
            model, profile={"x": [(n, 3) for n in (sizes[0], sizes[0], sizes[-1])]}, stride={"T": stride}
        )
        (found,) = conditions_in(case).outcomes("c")
        assert found.is_complete and set(found.sizes) == {formula(t, k) for t in sizes}
        assert all(formula(at.get("T", sizes[0]), k) == way for way, at in found.sizes.items())


@pytest.mark.parametrize("length", ["50", "N"])
def test_a_guard_for_no_boxes_is_not_folded(length):
    """Every generated input has scores over the threshold, so runs alone would call the guard constant."""
    model = text_model(
        f"""g (float[{length}] x) => (float[] y) <float least = {{-0.5}}, int64 zero = {{0}}> {{
        m = Greater(x, least) i = NonZero(m) s = Shape(i) n = ReduceProd<keepdims=0>(s) c = Equal(n, zero)
        rows = Gather(s, zero)
        [it] y = If(c) <then_branch = t() => (float[] a) {{ a = Neg(x) }}, else_branch = e() => (float[] b) {{ b = Gather(x, i) }}> }}"""
    )
    case = trtlab.load(model)
    editor = Editor(case)
    assert (editor.known("c"), editor.known("n"), editor.known("rows")) == (None, None, 1)
    for rewrite in ("fold-constants", "take-one-branch"):
        with pytest.raises(Declined):
            next(catalog.proposals(catalog.rewrites()[rewrite], case, ["it"]))


def test_a_condition_on_a_rare_size_is_not_folded():
    assert Editor(batches(branching(**RARE), 1, 200)).known("c") is None


def test_a_topk_of_selected_rows_is_rewritten_for_as_many_as_the_graph_allows():
    """Generated inputs select about 4,500 of the 9,000."""
    model = text_model(
        """g (float[9000] x) => (float[?] y) <float half = {0.5}, int64[1] most = {8000}> {
        m = Greater(x, half) r = Compress(x, m) n = Shape(r) k = Min(n, most) [it] y, i = TopK(r, k) }"""
    )
    (case,) = next(catalog.rewrites()["topk-in-passes"].propose(trtlab.load(model), ["it"])).cases
    session = onnxruntime.InferenceSession(case.to_onnx().SerializeToString())
    x = np.arange(1, 9001, dtype=np.float32)
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], x[::-1][:8000])


DETECTOR = """g (float[1,40,4] boxes, float[40] logits) => (float[?] y)
    <float least = {2}, int64[1] most = {20}, float[1] overlap = {0.3}, int64 two = {2}, int64[1] flat = {-1}, int64[2] ones = {0,1}> {
    scores = Sigmoid(logits) m = Greater(scores, least) n = NonZero(m) i = Reshape(n, flat)
    b = Gather<axis=1>(boxes, i) k = Gather(scores, i) s = Unsqueeze(k, ones)
    [it] kept = NonMaxSuppression(b, s, most, overlap) at = Gather<axis=1>(kept, two) y = Gather(k, at) }"""


def test_an_nms_that_no_input_reaches_is_fed_directly():
    result = trtlab.fix(text_model(DETECTOR))
    assert result.ok and {change.rewrite for change in result.applied} == {"nonzero-by-count", "nms-by-loop"}
    assert all(0 < change.match.direct_inputs == change.match.inputs for change in result.applied)


def test_a_wrong_nms_that_no_input_reaches_is_noticed():
    case = trtlab.load(text_model(DETECTOR))
    loose = each_node(lambda e, node: e.again(node, *node.input[:3], np.float32([0.9])))
    with pytest.raises(Mismatch):
        checked(case, next(loose(case, ["it"])))


#: TensorRT has no Det, and that of a 1 x 1 matrix is its element. Each of these hides what becomes of it.
HIDING = {
    "a threshold after": "[it] d = Det(x) e = Sub(d, far) y = Relu(e)",
    "a threshold before": "e = Sub(x, far) r = Relu(e) [it] y = Det(r)",
    "NaN after": "[it] d = Det(x) e = Sub(d, far) y = Log(e)",
    "NaN before": "e = Sub(x, far) r = Sqrt(e) [it] y = Det(r)",
    "a mask": "[it] d = Det(x) off = Sub(one, mask) y = Mul(d, off)",
    "a selection": "m = Greater(mask, far) r = Compress<axis=0>(x, m) [it] y = Det(r)",
    "a branch on the data": """top = ReduceMax<keepdims=0>(x) c = Greater(top, far)
        y = If(c) <then_branch = t() => (float[] a) { [it] a = Det(x) }, else_branch = e() => (float[] b) { b = Neg(mask) }>""",
    "a branch on a size": """n = Size(x) c = Equal(n, rare)
        y = If(c) <then_branch = t() => (float[] a) { [it] a = Det(x) }, else_branch = e() => (float[] b) { b = Neg(mask) }>""",
}
#: Where a planted rewrite is wrong, given the right value, a threshold and a size.
FAULTS = {
    "everywhere": lambda e, value, level, size: np.True_,
    "over a threshold": lambda e, value, level, size: e.op("Greater", value, level),
    "under a threshold": lambda e, value, level, size: e.op("Less", value, -level),
    "at one value": lambda e, value, level, size: e.op("Equal", value, level),
    "where a mask is 0": lambda e, value, level, size: e.op("Less", e.op("ReduceMin", "mask"), np.float32(0.5)),
    "at one size": lambda e, value, level, size: e.op("Equal", e.op("Size", "x"), size),
    "at a computed size": lambda e, value, level, size: e.op("Equal", e.op("Mul", e.op("Size", "x"), 7), 7 * size),
}


def hidden_det(hiding, random):
    """The case, and a lowering of its Det that is wrong in some way, or for None right."""
    far, level = random.uniform(300, 1e5), np.float32(random.uniform(300, 1e5))
    size = int(random.integers(17, 199))
    model = text_model(
        f"""g (float[T,1,1] x, float[T] mask) => (float[?] y)
        <float far = {{{far}}}, float one = {{1}}, int64 rare = {{{size}}}> {{ {HIDING[hiding]} }}"""
    )

    def lower(fault, e, node):
        value = e.op("Reshape", node.input[0], [-1])
        if fault is None:
            return value
        return e.op("Where", FAULTS[fault](e, value, level, size), e.op("Mul", value, np.float32(1.02)), value)

    return trtlab.load(model, profile="x:1x1x1:16x1x1:200x1x1,mask:1:16:200", seed=size), lower


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("hiding", HIDING)
def test_no_planted_rewrite_passes_and_the_right_one_does(hiding, seed):
    case, lower = hidden_det(hiding, np.random.default_rng([seed, list(HIDING).index(hiding)]))
    right = checked(case, next(each_node(functools.partial(lower, None))(case, ["it"])))
    assert not right.unexercised and right.agreement.step_error < 1e-6
    for fault in FAULTS:
        with pytest.raises(Mismatch):
            checked(case, next(each_node(functools.partial(lower, fault))(case, ["it"])))
            pytest.fail(f"A rewrite that is wrong {fault} passed.")


@pytest.mark.parametrize("seed", range(4))
def test_fix_declines_a_planted_rewrite(seed, monkeypatch):
    random = np.random.default_rng(seed)
    case, lower = hidden_det(random.choice([name for name in HIDING if name != "a selection"]), random)
    plant(monkeypatch, "by-formula", each_node(functools.partial(lower, random.choice(list(FAULTS)))))
    result = trtlab.fix(case, allow="all")
    assert not result.applied and "does not match" in by_rule(result)["repair-declined"].message


def test_a_change_that_nothing_exercises_is_only_offered():
    model = text_model(
        """g (float[2,2] x, bool go) => (float y) {
        y = If(go) <then_branch = t() => (float a) {
            top = ReduceMax<keepdims=0>(x) never = Less(top, top)
            a = If(never) <then_branch = u() => (float d) { d = Det(x) }, else_branch = v() => (float n) { n = Neg(top) }> },
        else_branch = e() => (float b) { b = ReduceMin<keepdims=0>(x) }> }"""
    )
    offer = trtlab.fix(model)
    assert (offer.ok, offer.applied, offer.to_allow) == (False, (), ("by-formula",))
    result = trtlab.fix(model, allow="by-formula")
    (change,) = result.to_dict()["applied"]
    assert result.ok and not change["exact"] and not change["proved"] and "(exact)" not in str(result)
    assert "repair-unexercised" in by_rule(offer).keys() & by_rule(result).keys()


def test_a_lossy_step_does_not_loosen_the_next(monkeypatch):
    """The Det is reached only once the Resize, which may be off by 2%, is mended."""
    model = text_model(
        """g (uint8[1,3,8,8] x) => (float[1,3,5,5] y) <int64[4] s = {1,3,5,5}, int64[2] last = {4,5}> {
        r = Resize<mode="linear">(x, , , s) f = Cast<to=1>(r) u = Unsqueeze(f, last) y = Det(u) }"""
    )

    def slightly_wrong(case, names):
        if not any(name.endswith("/Resize") for name in case.model.graph.by_name):
            raise Declined("The Resize comes first.")
        return each_node(lambda e, node: e.op("Mul", "f", np.float32(1.005)))(case, names)

    plant(monkeypatch, "by-formula", slightly_wrong)
    result = trtlab.fix(model, allow="all")
    assert [change.rewrite for change in result.applied] == ["resize-in-float"]
    assert "the relative error is 0.005" in by_rule(result)["repair-declined"].message


def test_dynamic_quantization_may_move_the_outputs_only_by_its_own_noise(tmp_path):
    """Where its rounding is mild, an error of 0.2 is no rounding noise."""
    model = text_model("g (float[4,16] x) => (float[4,16] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.eye(16, dtype=np.float32), "w"))
    quantization.quantize_dynamic(model, tmp_path / "q.onnx")
    case = trtlab.load(tmp_path / "q.onnx")
    right = next(catalog.rewrites()["dequantize"].propose(case, list(case.model.graph.by_name)))
    last = right.cases[0].model.graph.maker["y"].name
    scaled = each_node(lambda e, node: e.op("Mul", e.again(node, *node.input)[0], np.float32(1.2)))
    wrong = dataclasses.replace(right, cases=next(scaled(right.cases[0], [last])).cases)
    feeds = Original(case, {}, by_rows=False).feeds
    assert StepCheck(case, right, is_exact=False).run(feeds).agreement.relative_error < 0.01
    with pytest.raises(Mismatch, match=r"0\.2"):
        StepCheck(case, wrong, is_exact=False).run(feeds)


def state_with(*errors, stage=None):
    findings = [rule(name).finding(evidence, "", [node]) for name, node, evidence in errors]
    return search.State((), (SimpleNamespace(errors=findings, stage=stage),))


OLD, OTHER = ("topk-limit", "a", "observed"), ("size-mismatch", "b", "observed")
PREDICTED = ("release-refuses", "c", "predicted")


@pytest.mark.parametrize(
    ("start", "end", "is_worse"),
    [
        (state_with(), state_with(PREDICTED), True),
        (state_with(OLD), state_with(PREDICTED), True),
        (state_with(OLD, stage="parse"), state_with(OTHER, PREDICTED, stage="parse"), True),
        (state_with(OLD, stage="build"), state_with(OTHER, stage="parse"), True),
        (state_with(OLD, stage="parse"), state_with(OTHER, PREDICTED, stage="build"), False),
        (state_with(OLD, stage="build"), state_with(OTHER, stage="build"), False),
        (state_with(OLD, PREDICTED), state_with(PREDICTED), False),
    ],
)
def test_a_new_error_makes_a_model_worse_unless_it_was_only_uncovered(start, end, is_worse):
    assert search._is_worse(end, start) == is_worse


@pytest.mark.parametrize(
    "drawing",
    [
        "RandomNormalLike<mean=2.0, scale=0.5>(x)",
        "RandomUniformLike<low=-3.0, seed=7.0>(x)",
        "RandomNormal<shape=[3, 1]>()",
        "RandomUniformLike(one)",
    ],
)
def test_stored_noise_is_what_a_new_session_draws(drawing):
    text = f"g (float[3,n] x) => (float[3,n] y) <float one = {{1}}> {{ [noise] r = {drawing} y = Add(x, r) }}"
    model, too_old = (trtlab.load(text_model(text, opset)).model for opset in (10, 9))
    assert with_stored_noise(model) and not with_stored_noise(too_old)
    feeds = [{"x": np.zeros((3, length), np.float32)} for length in (5, 0, 400_000, 5)]
    drawn = run_all(too_old, feeds, 60)
    assert all(drawn)
    np.testing.assert_equal(run_all(model, feeds, 60), drawn)
