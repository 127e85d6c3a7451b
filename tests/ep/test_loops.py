"""Loop, Scan and sequences inside one fused node, against the CPU provider."""

import numpy as np
import onnx.parser
import pytest

from support import reference
from support.compare import assert_close
from support.provider import PASSES_CAPTURES, assignment, raises

pytestmark = pytest.mark.skipif(not PASSES_CAPTURES, reason="needs ONNX Runtime 1.27")
RNG = np.random.default_rng(0)


def random(*shape):
    return RNG.standard_normal(shape, np.float32)


def parse(text, **weights):
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 1]> {text}'
    )
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    return model


def arrays(feeds):
    return {name: np.asarray(value) for name, value in feeds.items()}


def check(brolly, model, *runs):
    session, expected_session = brolly.session(model), reference.session(model)
    for feeds in map(arrays, runs):
        expected = expected_session.run(None, feeds)
        for index, ours in enumerate(brolly.run(session, feeds)):
            assert_close(ours, expected[index], what=f"output {index}")
    return session


RECURRENCE = """
    g (int64 n, bool start, float[B,16] h0, float[T,B,16] xs)
            => (float[B,16] y, float[?,B,16] all) {
        gain = Sigmoid(h0)
        h, all = Loop(n, start, h0) <body = b (int64 i, bool go, float[B,16] h_in)
                => (bool go, float[B,16] h_out, float[?,16] copy) {
            x = Gather(xs, i)
            mixed = MatMul(h_in, w)
            total = Add(mixed, x)
            h_out = Tanh(total)
            copy = Mul(h_out, gain)
        }>
        y = MatMul(h, w)
    }"""


def recurrence_feeds(trips, batch, start=True):
    return {"n": trips, "start": start, "h0": random(batch, 16), "xs": random(9, batch, 16)}


def test_counted_loop(brolly):
    cases = [(3, 2), (3, 2), (9, 5), (0, 2), (1, 1), (4, 2, False), (-2, 2), (2, 3)]
    check(brolly, parse(RECURRENCE, w=random(16, 16) / 4), *(recurrence_feeds(*c) for c in cases))


def test_weight_inside_and_outside_is_loaded_once(brolly):
    weight = random(16, 16)
    with brolly.counting() as rise:
        brolly.session(parse(RECURRENCE, w=weight))
    assert weight.nbytes <= rise["weight_bytes_loaded"] < 2 * weight.nbytes


def test_bad_index_in_the_body(brolly):
    session = check(brolly, parse(RECURRENCE, w=random(16, 16)))
    feeds = arrays(recurrence_feeds(2, 2))
    [before, _] = brolly.run(session, feeds)
    with raises("Loop node.*Gather node.*index (9|10) is out of range"):
        session.run(None, feeds | {"n": np.array(11)})
    np.testing.assert_array_equal(brolly.run(session, feeds)[0], before)


def test_condition_from_data_and_a_value_that_grows(brolly):
    text = """g (float[N] x, float limit) => (float[?] grown, int64[?] steps, float[?,N] firsts) {
        yes = Constant<value = bool {1}>()
        grown, steps, firsts = Loop("", yes, x) <body = b (int64 i, bool go, float[?] so_far)
                => (bool more, float[?] longer, int64 step, float[N] scaled) {
            step = Identity(i)
            factor = Cast<to = 1>(i)
            scaled = Mul(x, factor)
            longer = Concat<axis = 0>(so_far, scaled)
            sum = ReduceL1<keepdims = 0>(longer)
            more = Less(sum, limit)
        }>
    }"""
    runs = ({"x": np.ones(3, np.float32), "limit": np.float32(limit)} for limit in (20, 2000, 0))
    check(brolly, parse(text), *runs)


def test_many_values_that_swap_places(brolly):
    count = 20

    def names(prefix, kind="", shift=0):
        return ", ".join(f"{kind} {prefix}{(index + shift) % count}" for index in range(count))

    steps = "".join(f"b{index} = Sub(a{index}, x{index})\n" for index in range(count))
    tensor = "float[4]"
    text = f"""g (int64 n, {names("x", tensor)}) => ({names("y", tensor)}) {{
        {names("y")} = Loop(n, "", {names("x")}) <body = b (int64 i, bool go, {names("a", tensor)})
            => (bool go, {names("b", tensor, 1)}) {{ {steps} }}>
    }}"""
    check(brolly, parse(text), {"n": 3} | {f"x{index}": random(4) for index in range(count)})


def test_nested_loops_and_branches(brolly):
    text = """g (float[R,4] x, bool wanted) => (float[?,4] y) {
        rows = Shape<end = 1>(x)
        zero = Constant<value = int64[1] {0}>()
        y = If(wanted) <else_branch = e () => (float[?,4] same) { same = Neg(x) },
                        then_branch = t () => (float[?,4] sum) {
            sum = Loop(rows, "", x) <body = outer (int64 i, bool go, float[?,4] a)
                    => (bool go, float[?,4] b) {
                b = Loop(i, "", a) <body = inner (int64[1] j, bool on, float[?,4] c)
                        => (bool on, float[?,4] d) {
                    first = Equal(j, zero)
                    d = If(first) <then_branch = u () => (float[?,4] p) { p = Add(c, x) },
                                   else_branch = v () => (float[?,4] q) {
                        tail = Slice(x, j, rows)
                        peak = ReduceMax(tail, zero)
                        q = Sub(c, peak)
                    }>
                }>
            }>
        }>
    }"""
    cases = [(4, True), (4, False), (5, True), (1, True)]
    check(brolly, parse(text), *({"x": random(rows, 4), "wanted": flag} for rows, flag in cases))


def test_scan_output_that_changes_shape(brolly):
    text = """g (float[4] x) => (float[?,?] y) {
        n = Constant<value = int64 {3}>()
        y = Loop(n, "") <body = b (int64[1] i, bool go) => (bool go, float[?] z) { z = Tile(x, i) }>
    }"""
    with raises(r"iteration 1.*scan output 0 has shape \[4\], but had shape \[0\]"):
        brolly.session(parse(text)).run(None, {"x": random(4)})


@pytest.mark.only_on("cuda", "hip")
def test_long_loop_neither_waits_nor_allocates(brolly):
    text = """g (int64 n, float[8] x) => (float[8] y) {
        size = Shape(x)
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[8] a) => (bool go, float[8] b) {
            same = Reshape(a, size)
            b = Cos(same)
        }>
    }"""
    feeds = {"n": np.array(3), "x": random(8)}
    session = check(brolly, parse(text), feeds, feeds)
    with brolly.counting() as short:
        brolly.run(session, feeds)
    with brolly.counting() as long:
        [y] = brolly.run(session, feeds | {"n": np.array(200)})
    assert (long["driver_allocations"], long["bytes_to_host"]) == (0, short["bytes_to_host"])
    np.testing.assert_allclose(y, 0.7390851, atol=1e-5)


@pytest.mark.only_on("cuda", "hip")
def test_loop_over_the_pieces_of_a_tensor_does_not_wait(brolly):
    text = """g (float[8] h, float[T,8] x) => (float[8] y) {
        steps = SplitToSequence<keepdims = 0>(x)
        n = SequenceLength(steps)
        y = Loop(n, "", h) <body = b (int64 i, bool go, float[8] a) => (bool go, float[8] b) {
            step = SequenceAt(steps, i)
            b = Add(a, step)
        }>
    }"""
    feeds = {"h": random(8), "x": random(30, 8)}
    session = check(brolly, parse(text), feeds)
    with brolly.counting() as rise:
        [y] = brolly.run(session, feeds)
    assert rise["bytes_to_host"] == y.nbytes


def test_body_with_a_declined_node(brolly):
    text = """g (int64 n, float[2,16] x) => (float[2,16] y) {
        y = Loop(n, "", x) <body = b (int64 i, bool go, float[2,16] a) => (bool go, float[2,16] b) {
            mixed = MatMul(a, w)
            b = ai.onnx.ml.Binarizer(mixed)
        }>
    }"""
    model, feeds = parse(text, w=random(16, 16)), {"n": np.array(5), "x": random(2, 16)}
    [y] = brolly.run(brolly.open(model, fallback=True), feeds, parts=5)
    assert_close(y, reference.run(model, feeds)[0])


@pytest.mark.parametrize(
    "layout",
    [
        "",
        "scan_input_directions = [1, 0], scan_output_directions = [0, 1],",
        "scan_input_axes = [2, -2], scan_output_axes = [-1, 1], scan_input_directions = [0, 1],",
    ],
)
def test_scan(brolly, layout):
    text = f"""g (float[?,?] s0, float[?,?,?] a, float[?,?,?] b)
            => (float[?,?] s, float[?,?,?] sums, float[?,?,?] products) {{
        s, sums, products = Scan<num_scan_inputs = 2, {layout}
            body = b (float[?,?] t, float[?,?] p, float[?,?] q)
                    => (float[?,?] u, float[?,?] v, float[?,?] pq) {{
                pq = Mul(p, q)
                u = Add(t, pq)
                v = Sub(u, s0)
            }}>(s0, a, b)
    }}"""

    def feeds(steps):
        axes = (2, 1) if "axes" in layout else (0, 0)
        a, b = (np.moveaxis(random(steps, 2, 3), 0, axis).copy() for axis in axes)
        return {"s0": random(2, 3), "a": a, "b": b}

    check(brolly, parse(text), feeds(5), feeds(1), feeds(7))


def test_repeat_interleave_as_pytorch_exports_it(brolly):
    text = """g (float[2,T,3] x, int64[T] counts) => (float[2,?,3] y) {
        n = Size(counts)
        ones = Div(counts, counts)
        zero = Constant<value = int64[1] {0}>()
        each = SplitToSequence(counts, ones)
        frames = SplitToSequence<axis = 1>(x, ones)
        none = SequenceEmpty()
        all = Loop(n, "", none) <body = b (int64 i, bool go, seq(float[?,?,?]) some)
                => (bool go, seq(float[?,?,?]) more) {
            count = SequenceAt(each, i)
            frame = SequenceAt(frames, i)
            one = Constant<value = int64[1] {1}>()
            fewer = Sub(count, one)
            shape = Concat<axis = 0>(fewer, one)
            repeated = Expand(frame, shape)
            more = SequenceInsert(some, repeated)
        }>
        y = ConcatFromSequence<axis = 1>(all)
    }"""
    counts = [[3, 1, 2], [3, 3], RNG.integers(1, 5, 40)]
    check(brolly, parse(text), *({"x": random(2, len(c), 3), "counts": c} for c in counts))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("split", ["<keepdims = 0,", "<", "two", "lengths"])
def test_pieces(brolly, axis, split):
    call = f"{split} axis = {axis}>(x)" if "<" in split else f"<axis = {axis}>(x, {split})"
    drops = "keepdims" in split
    text = f"""g (float[A,B,C] x, int64[3] lengths, int64 at)
            => (float[] picked, float[] last, float[] joined, int64 count) {{
        two = Constant<value = int64 {{2}}>()
        pieces = SplitToSequence{call}
        picked = SequenceAt(pieces, at)
        fewer = SequenceErase(pieces, at)
        end = Constant<value = int32 {{-1}}>()
        last = SequenceAt(fewer, end)
        negated = Neg(picked)
        moved = SequenceInsert(fewer, negated, at)
        joined = ConcatFromSequence<axis = {axis}, new_axis = {int(drops)}>(moved)
        count = SequenceLength(pieces)
    }}"""
    runs = ({"x": random(5, 5, 5), "lengths": [1, 0, 4], "at": at} for at in (0, 2, -1, -2))
    check(brolly, parse(text), *runs)


def test_piece_of_a_split_is_a_view(brolly):
    def launches(pick):
        text = f"""g (float[3,N,8] x) => (float[] y) {{
            one = Constant<value = int64 {{1}}>()
            {pick}
            y = Neg(piece)
        }}"""
        session = check(brolly, parse(text), {"x": random(3, 2, 8)})
        with brolly.counting() as rise:
            brolly.run(session, {"x": random(3, 2, 8)})
        return rise["launches"]

    unbind = "pieces = SplitToSequence<keepdims = 0>(x, one) piece = SequenceAt(pieces, one)"
    assert launches(unbind) == launches("piece = Gather(x, one)")


def test_tensors_of_unlike_ranks_and_a_choice_of_sequences(brolly):
    text = """g (float a, float[2,N] b, bool flag, int64 at) => (float[] y) {
        both = SequenceConstruct(a, b)
        chosen = If(flag) <
            then_branch = t () => (seq(float[]) same) { same = Identity(both) },
            else_branch = e () => (seq(float[]) more) { more = SequenceInsert(both, a) }>
        y = SequenceAt(chosen, at)
    }"""
    feeds = {"a": np.float32(3), "b": random(2, 3)}
    cases = [(True, 0), (True, -1), (False, -1), (False, 1)]
    session = check(brolly, parse(text), *(feeds | {"flag": f, "at": at} for f, at in cases))
    with raises("SequenceAt node.*index 2 is out of range for 2"):
        session.run(None, arrays(feeds | {"flag": True, "at": 2}))


def test_tensors_that_do_not_join(brolly):
    text = """g (float[?,?] a, float[?,?] b) => (float[?,?] y) {
        both = SequenceConstruct(a, b)
        y = ConcatFromSequence<axis = 0>(both)
    }"""
    with raises(r"tensor 1 has shape \[3, 2\], which does not join"):
        brolly.session(parse(text)).run(None, {"a": random(2, 3), "b": random(3, 2)})


@pytest.mark.parametrize("crossing", ["output", "input", "declined node"])
def test_sequence_that_would_leave_the_fused_node(brolly, crossing):
    given = ", seq(float[2,16]) first" if crossing == "input" else ""
    text = f"""g (float[2,16] x {given})
            => (float[?,16] y {", seq(float[2,16]) both" if crossing == "output" else ""}) {{
        a = MatMul(x, w)
        {"" if given else "first = SequenceConstruct(a)"}
        b = {"ai.onnx.ml.Binarizer" if crossing == "declined node" else "Identity"}(a)
        both = SequenceInsert(first, b)
        y = ConcatFromSequence<axis = 0>(both)
    }}"""
    model, feeds = parse(text, w=random(16, 16)), {"x": random(2, 16)}
    feeds |= {"first": [random(2, 16)]} if given else {}
    session = brolly.open(model, fallback=True)
    assert assignment(session)[0] == [["MatMul"]]
    assert_close(brolly.run(session, feeds)[0], reference.session(model).run(None, feeds)[0])
