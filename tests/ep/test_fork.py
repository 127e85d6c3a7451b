"""Sessions in a forked child."""

import multiprocessing

import pytest

from support import reference
from support.compare import assert_close
from support.graph import Graph, save_with_weight_file
from support.provider import EP_NAME, raises

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def in_child(function):
    child = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


class Product:
    """It has work for several threads, and weights for the threads that read files."""

    def __init__(self, brolly, path):
        graph = Graph()
        model = graph.model(graph.node("MatMul", graph.random_input(64, 64), graph.random(64, 512)))
        save_with_weight_file(model, path)
        self._brolly, self._path, self._feeds = brolly, path, graph.feeds
        [self._expected] = reference.run(model, graph.feeds)

    def open(self):
        return self._brolly.session(self._path, config={f"ep.{EP_NAME.lower()}.threads": "3"})

    def check(self, session=None):
        assert_close(self._brolly.run(session or self.open(), self._feeds)[0], self._expected)


@pytest.fixture
def product(brolly, tmp_path):
    return Product(brolly, tmp_path / "model.onnx")


@pytest.mark.only_on("cpu")
@pytest.mark.own_process
def test_the_cpu_backend_carries_on(product):
    product.check()
    in_child(product.check)
    session = product.open()
    product.check(session)
    in_child(product.check)
    in_child(lambda: product.check(session))
    product.check(session)


@pytest.mark.only_on("cuda", "hip")
@pytest.mark.own_process
def test_a_gpu_names_the_fork_and_the_remedy(product):
    def is_refused(action):
        with raises("forked.*spawn"):
            action()

    in_child(lambda: is_refused(product.open))
    session = product.open()
    in_child(lambda: is_refused(product.open))
    product.check(session)
