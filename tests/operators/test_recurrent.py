"""LSTM, GRU and RNN against the CPU provider."""

import numpy as np
import pytest

from support import reference
from support.compare import FLOATS, assert_close
from support.graph import Graph
from support.provider import ORT_RELEASE, raises

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
CELLS = [
    ("LSTM", {}),
    ("LSTM", {"input_forget": 1}),
    ("GRU", {}),
    ("GRU", {"linear_before_reset": 1}),
    ("RNN", {}),
]
cells = pytest.mark.parametrize(("op", "attributes"), CELLS, ids=str)
WIDTH = 7


def operands(graph, op, steps=5, batch=3, units=10, directions=1, lengths=None):
    """All of a layer's inputs. The weights are arrays."""
    rows = GATES[op] * units
    inputs = [
        graph.random_input(steps, batch, WIDTH),
        graph.random(directions, rows, WIDTH, scale=WIDTH**-0.5),
        graph.random(directions, rows, units, scale=units**-0.5),
        graph.random(directions, 2 * rows, scale=0.3),
        None if lengths is None else graph.input(np.array(lengths, np.int32), ["batch"]),
        graph.random_input(directions, batch, units),
    ]
    if op == "LSTM":
        inputs += [
            graph.random_input(directions, batch, units),
            graph.random(directions, 3 * units),
        ]
    return inputs


def layer(graph, op, inputs, units=10, **attributes):
    attributes.setdefault("outputs", 3 if op == "LSTM" else 2)
    return graph.node(op, *inputs, hidden_size=units, **attributes)


@cells
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("dtype", "lengths"), [(np.float32, [5, 0, 2]), (np.float16, None)])
def test_directions_and_lengths(brolly, op, attributes, direction, dtype, lengths):
    if op == "RNN" and lengths and ORT_RELEASE < 27:
        pytest.skip("the reference leaves the last state of an empty sequence unwritten")
    graph = Graph(dtype)
    inputs = operands(graph, op, directions=1 + (direction == "bidirectional"), lengths=lengths)
    graph.check(brolly, *layer(graph, op, inputs, direction=direction, **attributes))


@cells
def test_clip_and_weights_that_are_inputs(brolly, op, attributes):
    graph = Graph()
    x, w, r = operands(graph, op)[:3]
    inputs = [x, graph.input(w), graph.input(r)]
    graph.check(brolly, *layer(graph, op, inputs, clip=0.7, **attributes))


@pytest.mark.parametrize(("batch", "units"), [(1, 256), (1, 520), (150, 130)])
def test_large_layers(brolly, batch, units):
    graph = Graph(np.float16)
    inputs = operands(graph, "LSTM", steps=3, batch=batch, units=units)
    graph.check(brolly, *layer(graph, "LSTM", inputs, units=units))


@pytest.mark.parametrize("wanted", [[True], [False, True], [False, False, True]])
def test_any_output_alone(brolly, wanted):
    graph = Graph()
    graph.check(brolly, *layer(graph, "LSTM", operands(graph, "LSTM"), outputs=wanted))


@pytest.mark.parametrize(
    ("op", "names", "alphas", "betas"),
    [
        ("LSTM", "HardSigmoid Elu Softsign Sigmoid ScaledTanh Relu", [0.3, 0.8, 1.2], [0.4, 0.7]),
        ("LSTM", "HardSigmoid LeakyRelu Elu Softsign Tanh Tanh", [], []),
        ("GRU", "Sigmoid LeakyRelu HardSigmoid Affine", [0.2, 0.3, 0.5], [0.6, 0.1]),
        ("GRU", "Sigmoid ThresholdedRelu Sigmoid Softplus", [0.3], []),
        ("RNN", "Relu Sigmoid", [], []),
    ],
)
def test_activations(brolly, op, names, alphas, betas):
    graph = Graph()
    attributes = {"activation_alpha": alphas, "activation_beta": betas} if betas else {}
    attributes |= {"activation_alpha": alphas} if alphas else {}
    inputs = operands(graph, op, directions=2)
    results = layer(
        graph, op, inputs, direction="bidirectional", activations=names.split(), **attributes
    )
    graph.check(brolly, *results)


@pytest.mark.parametrize("op", GATES)
def test_batch_first(brolly, op):
    """The CPU provider lacks the layout, so it gets the same data in the other."""
    graph = Graph()
    inputs = operands(graph, op, directions=2, lengths=[3, 5, 1])
    model = graph.model(*layer(graph, op, inputs, direction="bidirectional"))
    y, *states = reference.run(model, graph.feeds)
    graph.nodes.clear()
    for slot in 0, 5, 6:
        if slot < len(inputs):
            inputs[slot] = graph.node("Transpose", inputs[slot], perm=[1, 0, 2])
    expected = [y.transpose(2, 0, 1, 3), *(state.transpose(1, 0, 2) for state in states)]
    results = layer(graph, op, inputs, direction="bidirectional", layout=1)
    graph.check(brolly, *results, expected=expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_launches_do_not_grow_with_the_steps(brolly, dtype):
    graph = Graph(dtype)
    results = layer(graph, "LSTM", operands(graph, "LSTM", batch=1, units=64), units=64)
    session, model = graph.check(brolly, *results), graph.model(*results)
    for steps in 1, 40:
        graph.feeds["input0"] = graph.random(steps, 1, WIDTH)
        with brolly.counting() as rise:
            actual = brolly.run(session, graph.feeds)
        assert rise["launches"] <= 7
        for ours, theirs in zip(actual, reference.run(model, graph.feeds), strict=True):
            assert_close(ours, theirs)


@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (3, 0)])
def test_empty(brolly, steps, batch):
    graph = Graph()
    results = layer(graph, "GRU", operands(graph, "GRU", steps, batch))
    expected = [np.zeros((steps, 1, batch, 10)), np.zeros((1, batch, 10))]
    graph.check(brolly, *results, expected=expected)


@pytest.mark.parametrize(("dtype", "by_row"), [(np.int8, True), (np.uint8, False)])
def test_quantised_lstm(brolly, dtype, by_row):
    """Exact against LSTM with the same weights, and near the CPU provider, which rounds more."""
    graph = Graph()
    inputs = operands(graph, "LSTM", directions=2, lengths=[4, 5, 1])
    quantised = list(inputs)
    shape, limits = (2, 40) if by_row else (2,), np.iinfo(dtype)
    for slot, depth in (1, WIDTH), (2, 10):
        codes = graph.rng.integers(limits.min // 2, limits.max // 2, (2, depth, 40), dtype)
        scales = graph.rng.uniform(0.004, 0.008, shape).astype(np.float32)
        zeros = np.full(shape, 0 if by_row else 60, dtype)
        quantised[slot] = codes
        quantised += [scales, zeros]
        centred = codes.astype(np.float32) - zeros.reshape(2, 1, -1)
        inputs[slot] = (centred * scales.reshape(2, 1, -1)).transpose(0, 2, 1).copy()
    plain = graph.model(*layer(graph, "LSTM", inputs, direction="bidirectional"))
    graph.nodes.clear()
    attributes = {"direction": "bidirectional", "domain": "com.microsoft", "outputs": 3}
    results = layer(graph, "DynamicQuantizeLSTM", quantised, **attributes)
    graph.check(brolly, *results, expected=reference.run(plain, graph.feeds))
    graph.check(brolly, *results, tolerance=0.03)


@pytest.mark.parametrize("length", [-1, 6])
def test_length_out_of_range(brolly, length):
    graph = Graph()
    model = graph.model(*layer(graph, "GRU", operands(graph, "GRU", lengths=[1, length, 5])))
    with raises(f"GRU node 'node0': sequence_lens holds {length}, but X has 5 steps"):
        brolly.session(model).run(None, graph.feeds)


@pytest.mark.parametrize(
    ("feed", "name"), [(1, "sequence_lens"), (2, "initial_h"), (3, "initial_c")]
)
def test_batch_that_differs(brolly, feed, name):
    graph = Graph()
    model = graph.model(*layer(graph, "LSTM", operands(graph, "LSTM", lengths=[1, 2, 5])))
    whole = graph.feeds[f"input{feed}"]
    graph.feeds[f"input{feed}"] = whole[:2] if feed == 1 else whole[:, :2]
    with raises(f"LSTM node 'node0': {name} has shape"):
        brolly.session(model).run(None, graph.feeds)


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"units": 9}, "W has shape [1, 40, 7], but must have shape [1, 36, 7]"),
        ({"direction": "bidirectional"}, "must have shape [2, 40, 7]"),
        ({"activations": ["Tanh"]}, "there are 1 activations, but must be 3"),
        ({"activations": ["Tanh", "Tanh", "Gelu"]}, "'Gelu' is not an activation"),
        ({"clip": -1.0}, "clip is -1"),
    ],
)
def test_malformed(brolly, capfd, attributes, cause):
    graph = Graph()
    model = graph.model(*layer(graph, "LSTM", operands(graph, "LSTM"), **attributes))
    refusal = brolly.refusal(model, capfd)
    assert cause in refusal and "node0" in refusal
