"""Einsum against NumPy."""

import numpy as np
import pytest

from support.compare import FLOATS
from support.graph import Graph
from support.provider import raises

CASES = {
    "ij,jk": [(3, 4), (4, 5)],
    "bhid,bhjd->bhij": [(2, 3, 4, 8), (2, 3, 5, 8)],
    "bqc,bchw->bqhw": [(2, 3, 4), (2, 4, 5, 6)],
    "bhwc,hkc->bhwk": [(2, 3, 4, 5), (3, 6, 5)],
    "abcd,edc->eba": [(2, 3, 4, 5), (6, 5, 4)],
    "...ij,...jk->...ik": [(2, 1, 3, 4), (1, 5, 4, 2)],
    "i...j,j": [(2, 3, 4, 5), (5,)],
    "i,j->ji": [(3,), (4,)],
    "i,i": [(7,), (7,)],
    "ij,ij->": [(3, 4), (3, 4)],
    ",ij->j": [(), (3, 4)],
    "ab,cb->ac": [(3, 1), (4, 5)],
    "abc,dbc->ad": [(3, 1, 2), (4, 5, 1)],
    "ij,kj->k": [(3, 4), (5, 4)],
    "ij, jk, kl -> li": [(2, 3), (3, 4), (4, 5)],
    "bn,anm,bm->ba": [(2, 3), (4, 3, 5), (2, 5)],
    "bA": [(2, 3)],
    "ii": [(4, 4)],
    "...ii->...i": [(2, 3, 3)],
    "ijiji->ji": [(2, 3, 2, 3, 2)],
    "iij,jk->ik": [(3, 3, 4), (4, 2)],
    "ijk,jkl->il": [(2, 0, 3), (0, 3, 4)],
    "ijk,kl->ijl": [(2, 0, 3), (3, 4)],
}


def einsum(graph, equation, arrays, shapes="symbolic", constant=None):
    def operand(index, array):
        if index == constant:
            return array
        names = [f"{len(graph.inputs)}_{axis}" for axis in range(array.ndim)]
        return graph.input(array, names if shapes == "symbolic" else array.shape)

    operands = [operand(index, array) for index, array in enumerate(arrays)]
    expected = np.einsum(equation, *(array.astype(np.float64) for array in arrays))
    return graph.node("Einsum", *operands, equation=equation), np.asarray(expected)


@pytest.mark.parametrize("equation", CASES)
@pytest.mark.parametrize("dtype", [*FLOATS, np.int64])
def test_equation(brolly, equation, dtype):
    graph = Graph(dtype)
    arrays = [np.asarray(graph.random(*shape, scale=3)) for shape in CASES[equation]]
    forms = [("symbolic", None), ("declared", None)]
    forms += [("symbolic", index) for index in (0, 1) if len(arrays) > 1]
    outputs, expected = zip(
        *(einsum(graph, equation, arrays, *form) for form in forms), strict=True
    )
    graph.check(brolly, *outputs, expected=expected, optimised=False)


@pytest.mark.parametrize("equation", ["bsd,ed->bse", "ed,bsd->bse", "bsd,hdk->bshk"])
def test_constant_is_packed_as_for_matmul(brolly, equation):
    def launches(build):
        graph = Graph()
        x = graph.random(1, 2, 512)
        weight = graph.random(*((4, 512, 64) if "h" in equation else (256, 512)))
        session = graph.check(brolly, graph.node("Neg", build(graph, x, weight)))
        with brolly.counting() as rise:
            brolly.run(session, graph.feeds)
        return rise["launches"]

    def by_einsum(graph, x, weight):
        first = equation.startswith("ed")
        return einsum(graph, equation, [weight, x] if first else [x, weight], constant=1 - first)[0]

    def by_matmul(graph, x, weight):
        return graph.node("MatMul", graph.input(x), weight.reshape(512, 256))

    assert launches(by_einsum) == launches(by_matmul)


@pytest.mark.parametrize("equation", ["ij,jk,kl->il", "ij,kl->k"])
def test_partial_results_beyond_fp16(brolly, equation):
    graph = Graph(np.float16)
    values = [300, 300, 1e-3] if equation.count(",") == 2 else [9000, 1e-3]
    y, expected = einsum(graph, equation, [np.full((4, 4), value, np.float16) for value in values])
    graph.check(brolly, y, expected=[expected])


def test_summed_axes_that_differ(brolly):
    graph = Graph()
    a, b = graph.random_input(2, 3, 5), graph.random_input(3, 2, 4)
    session = brolly.session(graph.model(graph.node("Einsum", a, b, equation="ijk,ijl->kl")))
    with raises("Einsum node 'node0'.*broadcast"):
        session.run(None, graph.feeds)
