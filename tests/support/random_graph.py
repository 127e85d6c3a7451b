"""Seeded random graphs that run at any batch and length."""

import numpy as np
from onnx import TensorProto, helper

from support.graph import Graph
from support.provider import PASSES_CAPTURES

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
        self.in_branches = set()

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

    def dequantised_product(self):
        codes = self.rng.integers(-128, 128, (WIDTH, WIDTH)).astype(np.int8)
        weight = self.node("DequantizeLinear", codes, self.random(WIDTH, scale=0.003))
        return self.node("MatMul", self.pick(self.full), weight)

    def scattered(self):
        value = self.pick(self.full)
        places = self.node(
            "Expand", self.rng.integers(WIDTH, size=WIDTH), self.node("Shape", value)
        )
        return self.node(
            "ScatterElements", self.pick(self.full), places, value, axis=2, reduction="add"
        )

    def branch(self):
        first, full, small = len(self.nodes), list(self.full), list(self.small)
        for _ in range(2):
            self.grow()
        result = self.node("Add", self.full[-1], self.small[-1])
        self.full[:], self.small[:] = full, small
        nodes = [node for node in self.nodes[first:] if node.name not in self.in_branches]
        self.in_branches |= {node.name for node in nodes}
        return helper.make_graph(nodes, result, [], [helper.make_empty_tensor_value_info(result)])

    def either(self):
        """Which branch runs changes with the batch, or the tokens, as the host or a kernel sees."""
        dims = "dims" if self.rng.random() < 0.3 else self.node("Shape", self.pick(self.full))
        size = self.node("Gather", dims, self.rng.integers(2))
        condition = self.node("Greater", size, np.int64(1))
        return self.node("If", condition, then_branch=self.branch(), else_branch=self.branch())

    def layer_norm(self):
        value = self.node("Add", *self.operands())
        if self.rng.random() < 0.5:
            return self.node("LayerNormalization", value, self.random(WIDTH), self.random(WIDTH))
        centred = self.node("Sub", value, self.node("ReduceMean", value, [-1]))
        variance = self.node("ReduceMean", self.node("Pow", centred, np.float32(2)), [-1])
        deviation = self.node("Sqrt", self.node("Add", variance, np.float32(1e-5)))
        scaled = self.node(
            "Mul", self.maybe_shared(self.node("Div", centred, deviation)), self.random(WIDTH)
        )
        return self.node("Add", scaled, self.random(WIDTH))

    def maybe_shared(self, value):
        """A second use, now and then, which a pattern must respect."""
        if self.rng.random() < 0.3:
            self.full.append(value)
        return value

    def exported_gelu(self):
        value = self.maybe_shared(self.node("Add", self.product(), self.random(WIDTH)))
        error = self.maybe_shared(self.node("Erf", self.node("Div", value, np.float32(2**0.5))))
        scaled = self.node("Mul", value, self.node("Add", error, np.float32(1)))
        return self.node("Mul", scaled, np.float32(0.5))

    def exported_attention(self):
        source = self.node("Tanh", self.pick(self.full))
        queries, keys, values = (
            self.node(
                "Transpose",
                self.node("Reshape", self.maybe_shared(self.product(source)), [0, 0, 3, -1]),
                perm=perm,
            )
            for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = self.node("Div", self.node("MatMul", queries, keys), np.float32(8**0.5))
        if self.rng.random() < 0.5:
            scores = self.node("Add", scores, self.node("Gather", "row", np.int64(0), axis=1))
        mixed = self.node("MatMul", self.node("Softmax", scores, axis=-1), values)
        return self.node("Reshape", self.node("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, -1])

    def image_layer(self, image, earlier):
        """Keeps the shape [batch, WIDTH / 2, tokens, 2]."""
        channels, same = WIDTH // 2, {"pads": [1, 1, 1, 1]}
        kind = self.rng.integers(8)
        if kind < 3:
            group = (1, 3, channels)[kind]
            weight = self.random(channels, channels // group, 3, 3, scale=0.1)
            return self.node("Conv", image, weight, self.random(channels), group=group, **same)
        if kind == 3:
            *statistics, deviation = (self.random(channels) for _ in range(4))
            return self.node("BatchNormalization", image, *statistics, 1 + deviation**2)
        if kind == 4:
            return self.node("MaxPool", image, kernel_shape=[3, 3], **same)
        if kind == 5:
            larger = self.node("Resize", image, None, np.float32([1, 1, 2, 2]), mode="linear")
            return self.node("AveragePool", larger, kernel_shape=[2, 2], strides=[2, 2])
        if kind == 6:
            joined = self.node("Concat", image, earlier, axis=1)
            return self.node("Conv", joined, self.random(channels, WIDTH, 1, 1, scale=0.2))
        return self.node("Relu", self.node("Add", image, earlier))

    def as_an_image(self):
        pixels = self.node("Reshape", self.pick(self.full), [0, 0, 2, -1])
        images = [self.node("Transpose", pixels, perm=[0, 3, 1, 2])]
        for _ in range(4):
            images.append(self.image_layer(images[-1], self.pick(images)))
        return self.node(
            "Reshape", self.node("Transpose", images[-1], perm=[0, 2, 3, 1]), [0, 0, -1]
        )

    def sorted_rows(self):
        return self.node("TopK", self.pick(self.full), [WIDTH], outputs=2)[0]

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
            (self.full, self.dequantised_product),
            (self.full, self.scattered),
            (self.full, self.either if PASSES_CAPTURES else self.choice),
            (self.full, self.layer_norm),
            (self.full, self.exported_gelu),
            (self.full, self.exported_attention),
            *[(self.full, self.as_an_image)] * 2,
            (self.full, self.sorted_rows),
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
        self.nodes = [node for node in self.nodes if node.name not in self.in_branches]
        return total, self.pick(self.full[1:])

    def feeds_for(self, batch, tokens):
        return {
            "x": self.random(batch, tokens, WIDTH),
            "row": self.random(tokens, WIDTH),
            "dims": np.array([batch, tokens, WIDTH]),
        }
