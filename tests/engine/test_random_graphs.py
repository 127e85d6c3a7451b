"""Seeded random graphs, each run at a series of shapes in one session, against the CPU provider.

They aim at what no single operator shows: fusion, views, the memory plan, and redoing only the
steps whose inputs changed.
"""

import pytest

from support import reference
from support.compare import assert_close
from support.random_graph import SHAPES, RandomGraph


def check_graph(brolly, seed):
    graph = RandomGraph(seed)
    for _ in range(16):
        graph.grow()
    model = graph.model(*graph.results())
    session, expected_session = brolly.session(model), reference.session(model)
    for shape in SHAPES:
        feeds = graph.feeds_for(*shape)
        expected = expected_session.run(None, feeds)
        for index, actual in enumerate(brolly.run(session, feeds)):
            assert_close(actual, expected[index], 1e-3, f"output {index} at {shape}")


@pytest.mark.parametrize("seed", range(12))
def test_random_graph(brolly, seed):
    check_graph(brolly, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12, 500))
def test_many_random_graphs(brolly, seed):
    check_graph(brolly, seed)
