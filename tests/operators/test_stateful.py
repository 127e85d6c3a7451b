"""Linear attention, causal convolutions and their gates, against NumPy."""

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16
from onnx import TensorProto, helper

from support import reference, stateful
from support.compare import FLOATS, TOLERANCE, assert_close
from support.graph import Graph
from support.provider import raises, require_schema

MS = "com.microsoft"
RULES = ["linear", "gated", "delta", "gated_delta"]
floats = pytest.mark.parametrize("dtype", [*FLOATS, bfloat16])


@pytest.fixture(autouse=True)
def _needs_the_operators():
    require_schema("GatedDeltaNet", "gate_lower_bound")


def check(brolly, graph, outputs, expected, opset=21):
    """Returns the launches. NumPy has no bf16 that ONNX Runtime knows, so casts stand around it."""
    if graph.dtype == bfloat16:
        outputs = [graph.node("Cast", name, to=TensorProto.FLOAT) for name in outputs]
        for value in graph.inputs:
            if value.type.tensor_type.elem_type == TensorProto.BFLOAT16:
                name, value.name = value.name, f"wide_{value.name}"
                value.type.tensor_type.elem_type = TensorProto.FLOAT
                graph.feeds[value.name] = np.float32(graph.feeds.pop(name))
                cast = helper.make_node("Cast", [value.name], [name], to=TensorProto.BFLOAT16)
                graph.nodes.insert(0, cast)
    session = brolly.session(graph.model(*outputs, opset=opset))
    with brolly.computing() as rise:
        actual = session.run(None, graph.feeds)
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert_close(ours, theirs, TOLERANCE[np.dtype(graph.dtype)], f"output {index}")
    return rise["launches"]


class Operands:
    """Random ones, with the heads as an axis. The state is [batch, heads, key, value]."""

    def __init__(self, graph, batch=2, tokens=5, heads=(2, 2, 4), sizes=(16, 24), per_key=False):
        self.graph, self.heads = graph, heads
        (key, value), dtype = sizes, graph.dtype
        self.q = graph.random(batch, tokens, heads[0], key)
        self.k = stateful.unit(graph.random(batch, tokens, heads[1], key)).astype(dtype)
        self.v = graph.random(batch, tokens, heads[2], value)
        self.past = graph.random(batch, heads[2], key, value)
        by_head = (batch, tokens, heads[2])
        self.decay = graph.rng.uniform(-0.2, 0, by_head + (key,) * per_key).astype(dtype)
        self.beta = graph.rng.uniform(0, 1, by_head).astype(dtype)

    def expected(self, rule="gated_delta", scale=0.0):
        results = [
            stateful.linear_attention(
                *sequence, decay if "gated" in rule else None, beta if "delta" in rule else None
            )
            for *sequence, decay, beta in zip(
                self.q, self.k, self.v, self.past, self.decay, self.beta, strict=True
            )
        ]
        y, state = map(np.stack, zip(*results, strict=True))
        return y * (scale or self.q.shape[-1] ** -0.5), state

    def flat(self, x):
        return x.reshape(*x.shape[:2], np.prod(x.shape[2:], dtype=int))

    def linear_attention(self, rule="gated_delta", domain=MS, has_past=True, **attributes):
        """The node's outputs, and what they should be."""
        graph = self.graph
        if not has_past:
            self.past[...] = 0
        outputs = graph.node(
            "LinearAttention",
            *(graph.input(self.flat(x)) for x in (self.q, self.k, self.v)),
            graph.input(self.past) if has_past else None,
            graph.input(self.flat(self.decay)) if "gated" in rule else None,
            graph.input(self.beta) if "delta" in rule else None,
            outputs=2,
            domain=domain,
            update_rule=rule,
            q_num_heads=self.heads[0],
            kv_num_heads=self.heads[2],
            **attributes,
        )
        y, state = self.expected(rule, attributes.get("scale", 0))
        return outputs, [self.flat(y), state]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("dtype", "per_key"), [(np.float32, False), (np.float16, True)])
def test_rules(brolly, rule, dtype, per_key):
    graph = Graph(dtype)
    operands = Operands(graph, tokens=19, per_key=per_key)
    check(brolly, graph, *operands.linear_attention(rule, scale=0.7))


@pytest.mark.parametrize("heads", [(1, 1, 1), (6, 2, 2), (1, 1, 3), (4, 1, 2), (2, 4, 4)])
def test_shared_heads(brolly, heads):
    graph = Graph()
    operands = Operands(graph, tokens=7, heads=heads, sizes=(7, 5))
    outputs, expected = operands.linear_attention()
    check(brolly, graph, outputs, expected)
    for theirs, ours in zip(
        reference.run(graph.model(*outputs), graph.feeds), expected, strict=True
    ):
        assert_close(theirs, ours)


@floats
@pytest.mark.parametrize(("tokens", "sizes"), [(1, (128, 128)), (3, (260, 9)), (0, (8, 8))])
def test_sizes(brolly, dtype, tokens, sizes):
    graph = Graph(dtype)
    check(brolly, graph, *Operands(graph, 1, tokens, (1, 1, 2), sizes).linear_attention())


@pytest.mark.parametrize("has_past", [False, True])
def test_standard_operator_with_one_rate_and_a_wide_state(brolly, has_past):
    graph = Graph(np.float16)
    operands = Operands(graph, heads=(4, 2, 2))
    operands.beta, operands.past = operands.beta[..., :1], np.float32(operands.past)
    outputs, expected = operands.linear_attention(domain="", has_past=has_past, chunk_size=16)
    check(brolly, graph, outputs, expected, opset=27)


@floats
@pytest.mark.parametrize("rule", ["gated", "gated_delta"])
def test_prompts_with_decays_of_any_strength(brolly, dtype, rule):
    graph = Graph(dtype)
    operands = Operands(graph, 1, 130, (1, 1, 3), (64, 16))
    operands.decay[0, :, 1] *= 300
    operands.decay[0, [3, 40, 41, 100], 2] = [-6e4, -np.inf, -np.inf, -3e4]
    check(brolly, graph, *operands.linear_attention(rule))


def test_a_float32_state_keeps_its_range_beside_fp16(brolly):
    graph = Graph(np.float16)
    operands = Operands(graph, 1, 130, (1, 1, 1), (16, 16))
    operands.past = np.float32(operands.past) * 1e6
    check(brolly, graph, *operands.linear_attention("gated", scale=1e-4))


def delta_net(graph, operands, form, lengths=None, gates=(), **attributes):
    """`form` tells whether the tokens have two axes, and whether q, k and v are one input."""
    x = [operands.q, operands.k, operands.v]
    if "packed" in form:
        x = [np.concatenate([operands.flat(part) for part in x], -1), None, None]
    x += [None, operands.decay, operands.beta]
    if "batched" not in form:
        x = [part if part is None else part.reshape(-1, *part.shape[2:]) for part in x]
    if lengths is not None:
        x[3] = np.cumsum([0, *lengths], dtype=np.int32)
    x.append(np.float32(operands.past).swapaxes(2, 3).copy())
    inputs = [part if part is None else graph.input(part) for part in x]
    return graph.node("GatedDeltaNet", *inputs, *gates, outputs=2, domain=MS, **attributes)


@pytest.mark.parametrize("form", ["tokens", "batched", "packed", "batched packed"])
@pytest.mark.parametrize(
    ("dtype", "activation", "bias_shape"),
    [(np.float16, "softplus", (4,)), (np.float32, "kda", (64,)), (np.float32, "qwen", (4,))],
)
def test_delta_net_forms(brolly, form, dtype, activation, bias_shape):
    graph = Graph(dtype)
    per_key = dtype == np.float32
    operands = Operands(graph, per_key=per_key)
    operands.k *= 3
    operands.k[0, 1] = 0
    operands.decay *= 10
    a_log, bias = np.float32(graph.random(4)), np.float32(graph.random(*bias_shape))
    attributes = {"gate_activation": activation, "beta_activation": "sigmoid", "qk_l2_norm": 1}
    outputs = delta_net(graph, operands, form, gates=(a_log, bias), **attributes)
    if per_key:
        a_log, bias = a_log[:, None], bias.reshape(4, -1)
    operands.q, operands.k = stateful.unit(operands.q), stateful.unit(operands.k)
    operands.beta = stateful.sigmoid(operands.beta)
    if activation == "kda":
        operands.decay = -5 * stateful.sigmoid(np.exp(a_log) * (operands.decay + bias))
    else:
        operands.decay = -np.exp(a_log) * stateful.softplus(operands.decay + bias)
    y, state = operands.expected()
    expected = [y if "batched" in form else y.reshape(-1, *y.shape[2:]), state.swapaxes(2, 3)]
    launches = check(brolly, graph, outputs, expected)
    assert launches == 1 + per_key
    for theirs, ours in zip(
        reference.run(graph.model(*outputs), graph.feeds), expected, strict=True
    ):
        assert_close(theirs, ours)


@pytest.mark.parametrize("lengths", [[3, 1, 0, 6], [1, 150, 0, 33]])
def test_ragged_delta_net(brolly, lengths):
    graph = Graph(np.float16)
    operands = Operands(graph, 1, sum(lengths), (1, 1, 2))
    operands.past = graph.random(len(lengths), 2, 16, 24)
    outputs = delta_net(graph, operands, "packed", lengths, scale=1.0)
    x = operands.q, operands.k, operands.v, operands.decay, operands.beta
    q, k, v, decay, beta = (np.split(part[0], np.cumsum(lengths)[:-1]) for part in x)
    y, states = zip(
        *map(stateful.linear_attention, q, k, v, operands.past, decay, beta), strict=True
    )
    check(brolly, graph, outputs, [np.concatenate(y), np.stack(states).swapaxes(2, 3)])


@floats
@pytest.mark.parametrize(
    ("tokens", "taps", "dilation", "last", "optional"),
    [
        (1, 4, 1, 0, True),
        (2, 4, 1, 1, True),
        (37, 3, 1, 0, False),
        (40, 5, 6, 1, True),
        (5, 1, 1, 0, True),
        (0, 3, 1, 0, True),
        (20, 6, 1, 0, False),
    ],
)
def test_causal_conv(brolly, dtype, tokens, taps, dilation, last, optional):
    graph = Graph(dtype)
    x, weight = graph.random(2, 21, tokens), graph.random(21, 1, taps)
    past = graph.random(2, 21, (taps - 1) * dilation, scale=optional)
    bias = graph.random(21) if optional else None

    def arranged(array):
        return array.swapaxes(1, 2).reshape(2, array.shape[2], 3, 7) if last else array

    outputs = graph.node(
        "CausalConvWithState",
        graph.input(arranged(x)),
        weight,
        bias,
        graph.input(arranged(past)) if optional else None,
        outputs=2,
        activation="silu" if optional else "none",
        **({"domain": MS, "dilation": dilation, "channels_last": last} if optional else {}),
    )
    expected = stateful.causal_conv(x, weight, bias, past, dilation, optional)
    check(brolly, graph, outputs, [arranged(part) for part in expected], 21 if optional else 27)


def ragged_conv(graph, lengths, taps=4):
    x, weight = graph.random(sum(lengths), 20), graph.random(20, 1, taps)
    past, offsets = graph.random(len(lengths), 20, taps - 1), np.cumsum([0, *lengths], dtype="i")
    inputs = graph.input(x), weight, graph.input(offsets), None, graph.input(past)
    results = [
        stateful.causal_conv(part.T, weight, None, state)
        for part, state in zip(np.split(x, offsets[1:-1]), past, strict=True)
    ]
    y, states = zip(*results, strict=True)
    outputs = graph.node("VarlenCausalConvWithState", *inputs, outputs=2, domain=MS)
    return outputs, [np.concatenate(y, 1).T, np.stack(states)]


@pytest.mark.parametrize("taps", [4, 19])
def test_ragged_conv(brolly, taps):
    graph = Graph(np.float16)
    check(brolly, graph, *ragged_conv(graph, [1, 15, 16, 2, 35, 1, 1], taps))


@pytest.mark.parametrize("offsets", [[1, 2, 200], [0, 2, 199], [0, -1, 200], [0, 2**31 - 1, 200]])
@pytest.mark.parametrize("is_conv", [False, True])
def test_bad_offsets_fail_the_run(brolly, offsets, is_conv):
    graph = Graph(np.float16)
    if is_conv:
        outputs, _ = ragged_conv(graph, [2, 198])
    else:
        outputs = delta_net(graph, Operands(graph, 2, 100, (1, 1, 1)), "tokens", [2, 198])
    name = next(name for name, array in graph.feeds.items() if array.dtype == np.int32)
    session = brolly.session(graph.model(*outputs))
    with raises("offsets hold .* must rise from 0 to the 200 tokens"):
        session.run(None, graph.feeds | {name: np.int32(offsets)})
    assert np.isfinite(brolly.run(session, graph.feeds)[0]).all()


@pytest.mark.parametrize(
    ("operand", "shape", "message"),
    [
        ("past", (1, 4, 16, 24), "past state"),
        ("v", (2, 4, 4, 24), "value"),
        ("decay", (2, 4, 4), "decay"),
        ("beta", (1, 5, 4), "beta"),
        ("k", (2, 6, 2, 16), "key"),
    ],
)
def test_operands_that_do_not_fit(brolly, operand, shape, message):
    graph = Graph()
    operands = Operands(graph)
    outputs, _ = operands.linear_attention()
    name = graph.inputs[["q", "k", "v", "past", "decay", "beta"].index(operand)].name
    wrong = graph.random(*shape)
    with raises(message):
        feeds = graph.feeds | {name: wrong if operand == "past" else operands.flat(wrong)}
        brolly.session(graph.model(*outputs)).run(None, feeds)


def test_a_window_of_states_is_declined(brolly, capfd):
    graph = Graph()
    outputs, _ = Operands(graph).linear_attention(has_past=False, state_window=2)
    assert "state_window" in brolly.refusal(graph.model(*outputs), capfd)


@pytest.mark.parametrize("tokens", [1, 2, 130])
def test_states_update_in_place_without_a_copy(brolly, tokens):
    graph = Graph(np.float16)
    linear, linear_expected = Operands(graph, 1, tokens, (1, 1, 2)).linear_attention()
    conv, conv_expected = ragged_conv(graph, [tokens, 1])
    pasts = {linear[1]: graph.inputs[3].name, conv[1]: graph.inputs[-1].name}
    session = brolly.session(graph.model(*linear, *conv))
    launches = []
    for is_shared in False, True:
        binding = session.io_binding()
        values = {name: brolly.to_device(array) for name, array in graph.feeds.items()}
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        expected = dict(zip(linear + conv, linear_expected + conv_expected, strict=True))
        results = {name: brolly.to_device(np.zeros(x.shape, "e")) for name, x in expected.items()}
        results |= {present: values[past] for present, past in pasts.items() if is_shared}
        for name, value in results.items():
            binding.bind_ortvalue_output(name, value)
        with brolly.computing() as rise:
            session.run_with_iobinding(binding)
        launches.append(rise["launches"])
        for name, value in results.items():
            assert_close(value.numpy(), expected[name], what=name)
    assert launches[0] == launches[1]


def test_a_node_with_a_function_body_is_taken_whole(brolly):
    graph = Graph()
    outputs, expected = Operands(graph).linear_attention()
    model = graph.model(*outputs)
    body = """<domain: "com.microsoft", opset_import: ["": 21]>
        LinearAttention <q_num_heads, kv_num_heads, update_rule> (q, k, v, s, g, b) => (y, t) {
            y = Neg(v)
            t = Neg(s)
        }"""
    model.functions.append(onnx.parser.parse_function(body))
    for ours, theirs in zip(brolly.run(brolly.session(model), graph.feeds), expected, strict=True):
        assert_close(ours, theirs)


@floats
def test_gates(brolly, dtype):
    graph = Graph(dtype)
    a, b, z = (graph.random(2, 3, 12, scale=4) for _ in range(3))
    bias, scale = np.float32(graph.random(12)), np.float32(graph.random(12))
    weight, row_gate, column = graph.random(4), graph.random(2, 3, 1), graph.random(12, 1) / 8
    column = column.astype(dtype)
    x, y, gate = map(graph.input, (a, b, z))
    outputs = [
        *graph.node("LinearAttentionGate", x, bias, scale, y, outputs=2, domain=MS),
        graph.node("GatedRMSNorm", x, weight, gate, domain=MS, epsilon=0.5),
        graph.node("GatedRMSNorm", x, weight, gate, domain=MS, activation="sigmoid"),
        graph.node("GatedAdd", x, y, graph.input(row_gate), domain=MS),
        graph.node("GatedAdd", x, y, gate, column, domain=MS),
    ]
    a, b, z = map(np.float64, (a, b, z))
    expected = [
        scale * stateful.softplus(a + bias),
        stateful.sigmoid(b),
        stateful.gated_norm(a, weight, z, 0.5),
        stateful.gated_norm(a, weight, z, 1e-5, silu=False),
        a + b * np.float64(row_gate),
        a + b * stateful.sigmoid(z @ np.float64(column)),
    ]
    check(brolly, graph, outputs, expected)


@pytest.mark.parametrize(("layout", "interleaved"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_multimodal_rotary(brolly, layout, interleaved):
    graph = Graph(np.float16 if interleaved else np.float32)
    x = graph.random_input(2, 5, 3 * 24) if layout else graph.random_input(2, 3, 5, 24)
    positions = graph.input(graph.rng.integers(0, 30, (3, 2, 5)))
    y = graph.node(
        "MRotaryEmbedding",
        x,
        positions,
        graph.random(30, 10),
        graph.random(30, 10),
        domain=MS,
        mrope_section=[5, 3, 2],
        mrope_layout=layout,
        interleaved=interleaved,
        num_heads=3,
        rotary_embedding_dim=20,
    )
    graph.check(brolly, y)
