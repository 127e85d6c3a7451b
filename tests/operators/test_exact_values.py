"""Values that exports compute in floats and then use as integers, or as pixels' places."""

import math
from fractions import Fraction

import numpy as np
import pytest

from support.graph import Graph


def run(brolly, graph, *outputs):
    return brolly.run(brolly.session(graph.model(*outputs), optimised=False), graph.feeds)


@pytest.mark.parametrize("degree", [2, 4, 8])
def test_roots_of_whole_powers(brolly, degree):
    graph = Graph()
    roots = np.arange(1, int(2 ** (24 / degree)))
    powers = graph.input((roots**degree).astype(np.float32))
    sides = graph.node("Cast", graph.node("Pow", powers, np.float32(1 / degree)), to=7)
    np.testing.assert_array_equal(run(brolly, graph, sides)[0], roots)


def test_powers_and_logarithms_are_rounded_once(brolly):
    graph = Graph()
    rng = graph.rng
    edges = [0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 3, 1e-40, 100, -127, -140, np.inf, -np.inf, np.nan]
    pairs = [np.meshgrid(edges, edges), np.meshgrid(np.arange(40) ** 2, np.arange(-6, 9) / 2)]
    pairs.append([np.exp(rng.uniform(-9, 9, 3000)), rng.uniform(-9, 9, 3000)])
    base, exponent = np.hstack([np.reshape(pair, (2, -1)) for pair in pairs]).astype(np.float32)
    x = graph.input(base)
    ours = run(brolly, graph, graph.node("Pow", x, graph.input(exponent)), graph.node("Log", x))
    with np.errstate(all="ignore"):
        wide = base.astype(np.float64)
        for got, want in zip(ours, (wide**exponent, np.log(wide)), strict=True):
            rounded = want.astype(np.float32)
            exact = rounded == want
            np.testing.assert_array_equal(got[exact], rounded[exact])
            np.testing.assert_allclose(got, rounded, rtol=1.2e-7)
            assert np.mean((got != rounded) & ~np.isnan(want)) < 0.005


def test_remainders_of_huge_quotients(brolly):
    graph = Graph()
    a, b = (np.exp(graph.rng.uniform(-80, 80, (2, 2000))) * graph.random(2, 2000)).astype("f")
    a[:4], b[:4] = [np.inf, 1, 3, -0.0], [1, 0, np.inf, 2]
    (got,) = run(brolly, graph, graph.node("Mod", graph.input(a), graph.input(b), fmod=1))
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(got, np.fmod(a, b))


@pytest.mark.parametrize("op_type", ["Floor", "IsInf", "Equal"])
def test_a_chain_rounds_before_a_step_that_shows_it(brolly, op_type):
    graph = Graph(np.float16)
    a, b = np.array([[0.1, 300, 0.3], [10, 300, 10]], np.float16)
    with np.errstate(over="ignore"):
        product = a * b
    others = [graph.input(product)] if op_type == "Equal" else []
    y = graph.node(op_type, graph.node("Mul", graph.input(a), graph.input(b)), *others)
    expected = {"Floor": np.floor(product), "IsInf": np.isinf(product), "Equal": [True] * 3}
    np.testing.assert_array_equal(run(brolly, graph, y)[0], expected[op_type])


HALF = Fraction(1, 2)
COORDINATES = {
    "half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF,
    "half_pixel_symmetric": lambda i, old, new: (i + HALF) * old / new - HALF,
    "pytorch_half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF if new > 1 else 0,
    "asymmetric": lambda i, old, new: Fraction(i * old, new),
    "align_corners": lambda i, old, new: Fraction(i * (old - 1), max(new - 1, 1)),
}
ROUNDINGS = {
    "round_prefer_ceil": lambda place: math.floor(place + HALF),
    "round_prefer_floor": lambda place: math.ceil(place - HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


@pytest.mark.parametrize("coordinates", COORDINATES)
def test_nearest_pixels_by_sizes(brolly, coordinates):
    graph = Graph()
    x, sizes = graph.input(graph.random(1), shape=["length"]), graph.input(np.array([1]))
    outputs = [
        graph.node(
            "Resize",
            x,
            None,
            None,
            sizes,
            coordinate_transformation_mode=coordinates,
            nearest_mode=mode,
        )
        for mode in ROUNDINGS
    ]
    session = brolly.session(graph.model(*outputs))
    for old, new in [
        (20, 6),
        (14, 46),
        (26, 22),
        (5, 1),
        (3001, 2999),
        *graph.rng.integers(1, 99, (12, 2)).tolist(),
    ]:
        results = brolly.run(session, {x: np.arange(old, dtype="f"), sizes: np.array([new])})
        places = [COORDINATES[coordinates](i, old, new) for i in range(new)]
        for got, rounding in zip(results, ROUNDINGS.values(), strict=True):
            np.testing.assert_array_equal(got, np.clip([rounding(p) for p in places], 0, old - 1))


def test_weights_far_along_a_long_axis(brolly):
    graph = Graph()
    old, new = 200_003, 30_001
    x = graph.random(old)
    y = graph.node("Resize", graph.input(x), None, None, np.array([new]), mode="linear")
    expected = np.interp((np.arange(new) + 0.5) * old / new - 0.5, np.arange(old), x)
    np.testing.assert_allclose(run(brolly, graph, y)[0], expected, atol=1e-5)
