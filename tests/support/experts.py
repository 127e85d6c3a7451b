"""Random mixtures of experts as MoE and QMoE nodes, with their results worked out by numpy."""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from support.quantized import pack, shuffle

FP4_VALUES = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel()


@dataclass
class Stack:
    """One of FC1, FC2 and FC3: its exact values [experts, rows, columns], and its inputs."""

    values: np.ndarray
    data: np.ndarray
    scales: np.ndarray | None = None
    zero_points: np.ndarray | None = None
    global_scale: np.ndarray | None = None
    bias: np.ndarray | None = None

    def apply(self, expert, x):
        return x @ self.values[expert].T + (0 if self.bias is None else self.bias[expert])


def pack_last(codes, bits):
    return pack(codes.reshape(-1, codes.shape[-1]), bits).reshape(*codes.shape[:-1], -1)


def spread(per_block, block, columns):
    return np.repeat(per_block.astype(np.float64), block, axis=2)[..., :columns]


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


@dataclass
class Mixture:
    """`bits` is 0 for MoE, or a pair for FC1 and FC2. `block` is 0 for a scale a row."""

    hidden: int = 64
    inner: int = 96
    experts: int = 5
    bits: int | tuple = 4
    block: int = 32
    kind: str = "int"
    shuffled: bool = False
    zero_points: bool = False
    biases: bool = True
    fc3: bool = False
    scale_type: type | None = None
    attributes: dict = field(default_factory=dict)

    def __post_init__(self):
        defaults = {"k": 2, "normalize_routing_weights": 1, "activation_type": "swiglu"}
        defaults["swiglu_fusion"] = 0 if self.fc3 else 1
        self.attributes = defaults | self.attributes
        self.is_fused = self.attributes["activation_type"].endswith("glu") and not self.fc3
        self.stacks = []

    def draw_integers(self, graph, shape, bits):
        experts, rows, columns = shape
        block = self.block or columns
        blocks = (experts, rows, -(-columns // block))
        codes = graph.rng.integers(0, 1 << bits, shape)
        scales = graph.rng.standard_normal(blocks) * 4 / (1 << bits) / np.sqrt(columns)
        scales = scales.astype(self.scale_type or graph.dtype)
        zeros = np.full(blocks, 1 << bits - 1)
        if self.zero_points:
            zeros = graph.rng.integers(0, 1 << bits, blocks)
        values = (codes - spread(zeros, block, columns)) * spread(scales, block, columns)
        data = pack_last(codes, bits)
        if self.shuffled:
            data = np.stack([shuffle(matrix, bits) for matrix in codes]).reshape(
                experts, columns, -1
            )
        if not self.block:
            scales, zeros = scales[..., 0], zeros[..., 0]
        return Stack(values, data, scales, pack_last(zeros, bits) if self.zero_points else None)

    def draw_fp4(self, graph, shape):
        experts, rows, columns = shape
        codes = graph.rng.integers(0, 16, shape)
        blocks = (experts, rows, columns // self.block)
        if self.kind == "fp4":
            scales = np.exp2(graph.rng.integers(-8, -3, blocks)).astype(ml_dtypes.float8_e8m0fnu)
        else:
            scales = np.exp2(graph.rng.uniform(-8, 8.8, blocks)).astype(ml_dtypes.float8_e4m3fn)
        values = FP4_VALUES[codes] * spread(scales, self.block, columns)
        factors = graph.rng.uniform(0.5, 2, experts) / values.std() / np.sqrt(columns)
        factors = factors.astype(np.float32)
        in_rows = self.attributes.get("weights_prepacked") == 1
        data = pack_last(codes if in_rows else codes.transpose(0, 2, 1), 4)
        data = data.reshape(experts, columns, -1)
        return Stack(values * factors[:, None, None], data, scales, global_scale=factors)

    def draw(self, graph, rows, columns, bits):
        shape = (self.experts, rows, columns)
        if not bits:
            data = graph.random(*shape, scale=columns**-0.5)
            stack = Stack(data.astype(np.float64), data)
        elif self.kind == "int":
            stack = self.draw_integers(graph, shape, bits)
        else:
            stack = self.draw_fp4(graph, shape)
        stack.bias = graph.random(self.experts, rows, scale=0.5) if self.biases else None
        return stack

    def node(self, graph, x, logits, router_weights=None):
        """Draws the weights, which later calls share."""
        first, second = self.bits if isinstance(self.bits, tuple) else (self.bits,) * 2
        self.stacks = self.stacks or [
            self.draw(graph, self.inner * (1 + self.is_fused), self.hidden, first),
            self.draw(graph, self.hidden, self.inner, second),
            self.draw(graph, self.inner, self.hidden, first) if self.fc3 else Stack(None, None),
        ]
        if not first:
            inputs = [tensor for stack in self.stacks for tensor in (stack.data, stack.bias)]
            return graph.node("MoE", x, logits, *inputs, **self.attributes)
        inputs = [tensor for s in self.stacks for tensor in (s.data, s.scales, s.bias)]
        inputs += [stack.zero_points for stack in self.stacks]
        inputs += [router_weights, *(stack.global_scale for stack in self.stacks[:2])]
        attributes = {"expert_weight_bits": first}
        attributes |= {"block_size": self.block} if self.block else {}
        attributes |= {"quant_type": self.kind} if self.kind != "int" else {}
        attributes |= {"fc2_expert_weight_bits": second} if second != first else {}
        return graph.node("QMoE", x, logits, *inputs, **(attributes | self.attributes))

    def activate(self, gate, up):
        get = self.attributes.get
        if get("activation_type") == "swiglu":
            alpha, limit = get("activation_alpha", 1), get("swiglu_limit", np.inf)
            if get("swiglu_limit_after_activation"):
                gate = np.minimum(gate * sigmoid(alpha * gate), limit)
            else:
                gate = np.minimum(gate, limit) * sigmoid(alpha * np.minimum(gate, limit))
            return gate * (np.clip(up, -limit, limit) + get("activation_beta", 0))
        functions = {
            "relu": lambda x: np.maximum(x, 0),
            "relu2": lambda x: np.maximum(x, 0) ** 2,
            "silu": lambda x: x * sigmoid(x),
            "gelu": gelu,
            "geglu": gelu,
            "identity": lambda x: x,
        }
        return functions[get("activation_type")](gate) * up

    def expert(self, index, x):
        gate = self.stacks[0].apply(index, x)
        up = self.stacks[2].apply(index, x) if self.fc3 else 1
        if self.is_fused and self.attributes["swiglu_fusion"] == 2:
            gate, up = np.split(gate, 2, axis=1)
        elif self.is_fused:
            gate, up = gate[:, ::2], gate[:, 1::2]
        return self.stacks[1].apply(index, self.activate(gate, up))

    def result(self, x, logits, router_weights=None):
        rows = x.astype(np.float64).reshape(-1, self.hidden)
        logits = logits.astype(np.float64)
        chosen = np.argsort(-logits, axis=1, kind="stable")[:, : self.attributes["k"]]
        if router_weights is None:
            router_weights = np.exp(logits - logits.max(axis=1, keepdims=True))
            router_weights /= router_weights.sum(axis=1, keepdims=True)
        weights = np.take_along_axis(router_weights.astype(np.float64), chosen, axis=1)
        if self.attributes["normalize_routing_weights"]:
            weights /= weights.sum(axis=1, keepdims=True)
        y = np.zeros_like(rows)
        for index in np.unique(chosen):
            tokens, places = np.nonzero(chosen == index)
            y[tokens] += weights[tokens, places, None] * self.expert(index, rows[tokens])
        return y.reshape(x.shape)
