"""Attention that an export spells out is fused, and still gives what its nodes give one by one."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from onnx import TensorProto

from support import reference
from support.compare import FLOATS, assert_close
from support.graph import Graph

floats = pytest.mark.parametrize("dtype", FLOATS)
# One for the decode loops and one for prefill.
phases = pytest.mark.parametrize("queries", [3, 40])
KEYS = 150


def check(graph, brolly, y, expected=None):
    """Compares NaN too, and returns the count of launches."""
    model = graph.model(y)
    if expected is None:
        (expected,) = reference.run(model, graph.feeds)
    session = brolly.session(model)
    brolly.run(session, graph.feeds)
    with brolly.counting() as rise:
        (actual,) = brolly.run(session, graph.feeds)
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    assert_close(np.nan_to_num(actual), np.nan_to_num(expected))
    return rise["launches"]


def number(graph, value):
    return np.array(value, graph.dtype)


def scores_of(graph, q, k):
    perm = [*range(k.ndim - 2), k.ndim - 1, k.ndim - 2]
    return graph.node("MatMul", graph.input(q), graph.node("Transpose", graph.input(k), perm=perm))


def operands(graph, queries, batch=(1, 2)):
    return (graph.random(*batch, rows, 16, scale=0.5) for rows in (queries, KEYS, KEYS))


@floats
@phases
@pytest.mark.parametrize("is_guarded", [False, True])
@pytest.mark.parametrize("flaw", ["query", "key", "query and value", "infinity", "all masked"])
def test_softmax_that_is_undefined(brolly, dtype, queries, is_guarded, flaw):
    graph = Graph(dtype)
    q, k, v = operands(graph, queries)
    mask = graph.random(queries, KEYS)
    if "query" in flaw:
        q[0, 0, 1, 2] = np.nan
    if "value" in flaw:
        v[0, 0, 100, 5] = np.nan
    if flaw == "key":
        k[0, 1, 7, 3] = np.nan
    if flaw == "infinity":
        mask[2, 20] = np.inf
    if flaw == "all masked":
        mask[1] = -np.inf

    with np.errstate(invalid="ignore"):
        scores = q.astype(np.float64) @ k.astype(np.float64).swapaxes(2, 3) + mask
        expected = np.exp(scores - scores.max(-1, keepdims=True))
        expected /= expected.sum(-1, keepdims=True)
    weights = graph.node("Softmax", graph.node("Add", scores_of(graph, q, k), graph.input(mask)))
    if is_guarded:
        weights = graph.node("Where", graph.node("IsNaN", weights), number(graph, 0), weights)
        expected = np.nan_to_num(expected)
    y = graph.node("MatMul", weights, graph.input(v))
    assert check(graph, brolly, y, expected @ v.astype(np.float64)) == 1


@floats
@phases
@pytest.mark.parametrize(
    "steps",
    [
        ["bias", "penalty"],
        ["penalty", "bias"],
        ["fill"],
        ["keep", "bias"],
        ["bias", "fill"],
        ["fill", "keep"],
        ["bias", "bias", "fill"],
    ],
    ids="-".join,
)
def test_masks_apply_in_order(brolly, dtype, queries, steps):
    """Each mask hides all from the second query, which then depends on how it does so."""
    graph = Graph(dtype)
    q, k, v = operands(graph, queries)
    scores = scores_of(graph, q, k)
    for step in steps:
        hidden = graph.rng.random((queries, KEYS)) < 0.5
        hidden[1] = True
        if step == "bias":
            scores = graph.node("Add", graph.random_input(2, queries, KEYS), scores)
        elif step == "penalty":
            scores = graph.node("Add", scores, graph.input((-512 * hidden).astype(dtype)))
        elif step == "fill":
            scores = graph.node("Where", graph.input(hidden), number(graph, -512), scores)
        else:
            scores = graph.node("Where", graph.input(~hidden), scores, number(graph, -256))
    y = graph.node("MatMul", graph.node("Softmax", scores), graph.input(v))
    assert (check(graph, brolly, y) == 1) == (len(steps) <= 2)


def test_scores_that_pass_through_a_narrower_type(brolly):
    """The mask becomes infinite on the way, which leaves the first query no key."""
    graph = Graph()
    q, k, v = operands(graph, 3)
    mask = np.float32([[-1e9], [0], [0]])
    scores = graph.node("Add", scores_of(graph, q, k), graph.input(mask))
    weights = graph.node("Softmax", graph.node("Cast", scores, to=TensorProto.FLOAT16))
    y = graph.node("MatMul", graph.node("Cast", weights, to=TensorProto.FLOAT), graph.input(v))
    (actual,) = brolly.run(brolly.session(graph.model(y)), graph.feeds)
    assert (np.isnan(actual) == (mask < 0)).all()


@phases
def test_bfloat16(brolly, queries):
    graph = Graph()
    q, k, v = operands(graph, queries)
    q, k, v = (
        graph.node("Cast", graph.input(x), to=TensorProto.BFLOAT16)
        for x in (q, k.swapaxes(2, 3), v)
    )
    scores = graph.node("Mul", graph.node("MatMul", q, k), np.array(-0.5, bfloat16))
    y = graph.node("MatMul", graph.node("Softmax", scores), v)
    session = graph.check(brolly, graph.node("Cast", y, to=TensorProto.FLOAT), tolerance=5e-2)
    with brolly.counting() as rise:
        brolly.run(session, graph.feeds)
    # The others are the casts, and the transposition of the keys.
    assert rise["launches"] == 6


def reshape(graph, x, leading):
    """Keeps the last two axes by reading their lengths as exporters do."""
    shape = graph.node("Shape", x)
    last = [graph.node("Gather", shape, np.array([axis])) for axis in (-2, -1)]
    return graph.node("Reshape", x, graph.node("Concat", np.array(leading), *last, axis=0))


@floats
@pytest.mark.parametrize("softmax", ["inside", "outside"])
def test_heads_folded_into_the_batch(brolly, dtype, softmax):
    """As in DeBERTa and BART: the mask has no axis of heads, so the scores are reshaped for it."""
    graph = Graph(dtype)

    def folded():
        x = graph.node("Transpose", graph.random_input(2, 24, 3, 16), perm=(0, 2, 1, 3))
        return reshape(graph, x, [-1])

    keys = graph.node("Div", graph.node("Transpose", folded(), perm=(0, 2, 1)), number(graph, 4))
    scores = graph.node("Add", graph.node("MatMul", folded(), keys), graph.random_input(6, 24, 24))
    is_token = np.arange(24) < np.array([[24], [10]])
    padding = graph.input(~(is_token[:, None, :, None] & is_token[:, None, None, :]))
    lowest = number(graph, np.finfo(dtype).min)
    scores = graph.node("Where", padding, lowest, reshape(graph, scores, [-1, 3]))
    if softmax == "inside":
        weights = reshape(graph, graph.node("Softmax", scores), [-1])
    else:
        weights = graph.node("Softmax", reshape(graph, scores, [-1]))
    assert check(graph, brolly, graph.node("MatMul", weights, folded())) == 1


@pytest.mark.parametrize("softmax", ["inside", "outside"])
@pytest.mark.parametrize(
    ("heads", "key_batch", "mask_batch"),
    [([-1, 3], 3, (2, 1)), ([-1, 1], 3, (1, 2)), ([-1, 3], 1, (2, 1, 1))],
)
def test_mask_that_enlarges_the_batch_between_reshapes(
    brolly, softmax, heads, key_batch, mask_batch
):
    graph = Graph()
    scores = scores_of(graph, graph.random(3, 5, 16), graph.random(key_batch, 7, 16))
    scores = graph.node("Add", reshape(graph, scores, heads), graph.random_input(*mask_batch, 5, 7))
    if softmax == "inside":
        weights = reshape(graph, graph.node("Softmax", scores), [-1])
    else:
        weights = graph.node("Softmax", reshape(graph, scores, [-1]))
    check(graph, brolly, graph.node("MatMul", weights, graph.random_input(6, 7, 16)))


@pytest.mark.parametrize(
    ("regrouped", "restored"),
    [((2, 4, 16), (2, 8, 8)), ((1, 2, 8, 8), (1, 16, 8)), ((2, 8, 8), (2, 1, 8, 8))],
)
@pytest.mark.parametrize("is_given", [False, True], ids=["constant", "given"])
def test_reshapes_that_do_not_restore_the_scores(brolly, regrouped, restored, is_given):
    graph = Graph()

    def to(x, shape):
        shape = np.array(shape)
        return graph.node("Reshape", x, graph.input(shape) if is_given else shape)

    scores = to(scores_of(graph, graph.random(2, 8, 4), graph.random(2, 8, 4)), regrouped)
    weights = graph.node("Softmax", graph.node("Add", scores, graph.random_input(regrouped[-1])))
    check(graph, brolly, graph.node("MatMul", to(weights, restored), graph.random_input(2, 8, 4)))
