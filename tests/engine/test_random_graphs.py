"""Seeded random graphs, each run at a series of shapes in one session, against the CPU provider.

They aim at what no single operator shows: fusion, views, the memory plan, and redoing only the
steps whose inputs changed.
"""

import numpy as np
import pytest
from onnx import TensorProto

from support import reference
from support.compare import assert_close
from support.graph import Graph

WIDTH = 24
# (batch, tokens): shapes repeat, grow, shrink, and become ones that turn copies into views.
SHAPES = [(2, 3), (2, 3), (1, 1), (1, 70), (3, 1), (2, 3), (1, 2), (1, 2), (1, 2)]


class RandomGraph(Graph):
    """Each value broadcasts to [batch, tokens, WIDTH]; those in `full` have that very shape."""

    def __init__(self, seed):
        super().__init__(np.float32, seed)
        self.full = [self.input(self.random(1, 1, WIDTH), ["batch", "tokens", WIDTH], "x")]
        self.small = [self.input(self.random(1, WIDTH), ["tokens", WIDTH], "row")]
        self.input(np.zeros(3, np.int64), name="dims")

    def pick(self, values):
        # Mostly the newest, so that chains form; sometimes an old one, so that lifetimes are long.
        return values[-1] if self.rng.random() < 0.6 else values[self.rng.integers(len(values))]

    def operands(self):
        other = self.pick(self.small if self.rng.random() < 0.4 else self.full)
        return self.rng.permutation([self.pick(self.full), other]).tolist()

    def arithmetic(self):
        return self.node(str(self.rng.choice(["Add", "Add", "Sub", "Mul"])), *self.operands())

    def activation(self):
        return self.node(str(self.rng.choice(["Tanh", "Sigmoid", "Gelu"])), self.pick(self.full))

    def reused_operand(self):
        value = self.node("Tanh", self.pick(self.full))
        return self.node("Sub", self.node("Mul", value, self.pick(self.full)), value)

    def norm(self, value=None):
        weight = self.random(WIDTH)
        return self.node("SimplifiedLayerNormalization", value or self.pick(self.full), weight)

    def product(self, value=None):
        weight = self.random(WIDTH, WIDTH, scale=WIDTH**-0.5)
        return self.node("MatMul", value or self.pick(self.full), weight)

    def norm_of_a_sum(self):
        left, right = self.operands()
        return self.norm(self.node("Add", self.norm(left), right))

    def product_with_a_residual(self):
        left, right = self.operands()
        return self.node("Add", right, self.product(self.norm(left)))

    def transposed_activation(self):
        turned = self.node("Transpose", self.pick(self.full), perm=[1, 0, 2])
        return self.node("Transpose", self.node("Tanh", turned), perm=[1, 0, 2])

    def halves(self):
        wide = self.node("MatMul", self.pick(self.full), self.random(WIDTH, 2 * WIDTH, scale=0.2))
        left, right = self.node("Split", wide, [WIDTH, WIDTH], axis=2, outputs=2)
        self.full.append(right)
        return left

    def reshape_by_the_host(self):
        flat = self.node("Reshape", self.pick(self.full), [-1])
        return self.node("Reshape", flat, self.node("Shape", self.pick(self.full)))

    def reshape_by_the_device(self):
        flat = self.node("Reshape", self.pick(self.full), [-1, WIDTH])
        return self.node("Reshape", flat, self.node("Add", "dims", self.rng.integers(1, size=3)))

    def reduction(self):
        axes = [[0], [1], [0, 1]][self.rng.integers(3)]
        return self.node("ReduceMax", self.pick(self.full), axes)

    def last_token(self):
        picked = self.node("Gather", self.norm(), np.int64(-1), axis=1)
        return self.node("Unsqueeze", picked, [1])

    def scaled_by_the_length(self):
        tokens = self.node("Gather", self.node("Shape", self.pick(self.full)), np.int64(1))
        return self.node(
            "Div", self.pick(self.small), self.node("Cast", tokens, to=TensorProto.FLOAT)
        )

    def choice(self):
        condition = self.node("Less", "x", "row")
        return self.node(
            "Where", condition, self.node("Relu", self.pick(self.full)), self.pick(self.small)
        )

    def rotated(self):
        value = self.node("Softmax", self.pick(self.full), axis=1)
        parts = [self.node("Slice", value, [start], [end], [1]) for start, end in ((1, 99), (0, 1))]
        return self.node("Concat", *parts, axis=1)

    def expanded(self):
        return self.node("Expand", self.pick(self.small), self.node("Shape", self.pick(self.full)))

    def grow(self):
        makers = [
            *[(self.full, self.arithmetic)] * 3,
            (self.full, self.activation),
            (self.full, self.reused_operand),
            (self.full, self.norm),
            (self.full, self.product),
            (self.full, self.norm_of_a_sum),
            (self.full, self.product_with_a_residual),
            (self.full, self.transposed_activation),
            (self.full, self.halves),
            (self.full, self.choice),
            (self.full, self.rotated),
            (self.full, self.expanded),
            (self.full, self.reshape_by_the_host),
            (self.full, self.reshape_by_the_device),
            (self.small, self.reduction),
            (self.small, self.last_token),
            (self.small, self.scaled_by_the_length),
        ]
        values, make = makers[self.rng.integers(len(makers))]
        values.append(make())

    def results(self):
        """The sum of all that nothing uses, which keeps the graph in one piece, and one more."""
        used = {name for node in self.nodes for name in node.input}
        total = self.node("Add", "x", "row")
        for name in self.full + self.small:
            if name not in used:
                total = self.node("Add", total, name)
        return total, self.pick(self.full[1:])

    def feeds_for(self, batch, tokens):
        return {
            "x": self.random(batch, tokens, WIDTH),
            "row": self.random(tokens, WIDTH),
            "dims": np.array([batch, tokens, WIDTH]),
        }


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
