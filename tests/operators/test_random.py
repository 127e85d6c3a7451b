"""Random operators: their distributions, and when they repeat."""

import math

import numpy as np
import pytest
from onnx import TensorProto, helper

from support.graph import Graph, element_type
from support.provider import raises

COUNT = 40001
# Kolmogorov's bound, which a right distribution exceeds once in 1,000 seeds.
DISTANCE = 1.95 / math.sqrt(COUNT)


def draws(brolly, graph, *outputs, runs=1):
    session = brolly.session(graph.model(*outputs))
    return np.array([brolly.run(session, graph.feeds) for _ in range(runs)])


def assert_uniform(fractions, rounding=0.0):
    ranks = (np.arange(COUNT) + 0.5) / COUNT
    assert np.abs(np.sort(fractions) - ranks).max() < DISTANCE + rounding
    for lag in 1, 2, 4, 8:
        assert abs(np.corrcoef(fractions[lag:], fractions[:-lag])[0, 1]) < 4 / math.sqrt(COUNT)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_uniform(brolly, dtype):
    graph = Graph()
    y = graph.node(
        "RandomUniform", shape=[COUNT], low=-2.0, high=6.0, seed=1.0, dtype=element_type(dtype)
    )
    values = draws(brolly, graph, y)[0, 0]
    assert values.dtype == dtype and values.min() >= -2 and values.max() < 6
    assert_uniform((values.astype(np.float64) + 2) / 8, np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_normal(brolly, dtype):
    graph = Graph(dtype)
    y = graph.node("RandomNormalLike", graph.random_input(COUNT, 1), mean=1.0, scale=3.0, seed=2.0)
    values = draws(brolly, graph, y)[0, 0]
    assert (values.dtype, values.shape) == (dtype, (COUNT, 1))
    scores = (values.ravel().astype(np.float64) - 1) / 3
    assert_uniform((1 + np.vectorize(math.erf)(scores / math.sqrt(2))) / 2, np.finfo(dtype).eps)


def test_bernoulli(brolly):
    graph = Graph()
    chances = np.array([0, 0.1, 0.7, 1], np.float32)
    x = graph.input(np.tile(chances, (10000, 1)))
    values = draws(brolly, graph, graph.node("Bernoulli", x, seed=3.0, dtype=TensorProto.BOOL))
    assert values.dtype == bool
    assert (np.abs(values[0, 0].mean(0) - chances) <= 0.04 * np.sqrt(chances * (1 - chances))).all()


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_multinomial(brolly, dtype):
    graph = Graph()
    chances = np.array([[0, 0.2, 0, 0.8, 0], [0.1, 0.3, 0.25, 0.05, 0.3]])
    with np.errstate(divide="ignore"):
        logits = graph.input((np.log(chances) + 200).astype(np.float32))
    y = graph.node("Multinomial", logits, sample_size=10000, seed=4.0, dtype=element_type(dtype))
    values = draws(brolly, graph, y)[0, 0]
    assert (values.dtype, values.shape) == (dtype, (2, 10000))
    shares = np.array([np.bincount(row, minlength=5) for row in values]) / 10000
    assert (np.abs(shares - chances) <= 0.04 * np.sqrt(chances * (1 - chances))).all()


@pytest.mark.parametrize("seed", [{"seed": 0.0}, {}])
def test_every_run_is_fresh_and_a_seed_repeats_the_session(brolly, seed):
    graph = Graph()
    x = graph.random_input(2, 8)
    results = [
        graph.node("RandomUniformLike", x, **{key: index + value for key, value in seed.items()})
        for index in range(3)
    ]
    first, second = (draws(brolly, graph, *results, runs=6) for _ in range(2))
    assert len(np.unique(first.reshape(-1, 16), axis=0)) == 6 * 3
    assert np.array_equal(first, second) == bool(seed)


def test_fresh_under_replay(brolly):
    graph = Graph()
    results = [graph.random_input(2, 8)]
    for index in range(80):
        results.append(graph.node("Softmax", results[-1]))
        if index == 70:
            results.append(graph.node("RandomNormalLike", results[-1]))
    with brolly.counting() as rise:
        values = draws(brolly, graph, *results[1:], runs=8)
    assert len(np.unique(values[:, -1], axis=0)) == 8
    assert rise["graph.replays"] or brolly.backend == "cpu"


def test_each_iteration_of_a_loop_is_fresh(brolly):
    scalar = helper.make_tensor_value_info
    body = helper.make_graph(
        [
            helper.make_node("RandomNormal", [], ["noise"], shape=[4], seed=1.0),
            helper.make_node("Identity", ["goes"], ["goes_on"]),
        ],
        "body",
        [scalar("turn", TensorProto.INT64, []), scalar("goes", TensorProto.BOOL, [])],
        [scalar("goes_on", TensorProto.BOOL, []), scalar("noise", TensorProto.FLOAT, [4])],
    )
    graph = Graph()
    y = graph.node("Loop", graph.input(np.array(5)), np.array(True), body=body)
    assert len(np.unique(draws(brolly, graph, y, runs=2))) == 2 * 5 * 4


def test_no_class_to_choose(brolly):
    graph = Graph()
    y = graph.node("Multinomial", graph.input(graph.random(2, 0), ["batch", "classes"]))
    with raises("Multinomial node 'node0': .* with a class or more"):
        brolly.session(graph.model(y)).run(None, graph.feeds)
