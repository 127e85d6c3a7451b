"""Outputs bound to the memory of inputs. A run must act as if it read every input first."""

import numpy as np
import onnx.parser
import pytest
from onnx import helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort_state

from support import reference
from support.attention import Attention
from support.compare import assert_close
from support.graph import FOREIGN, Graph, element_type
from support.provider import PASSES_CAPTURES
from support.random_graph import SHAPES, RandomGraph


def memory_place(brolly):
    device = ort_state.OrtDevice
    if brolly.backend == "cpu":
        return device(device.cpu(), 0, 0, 0)
    metadata = brolly.devices[0].ep_metadata
    return device(device.gpu(), 0, int(metadata["memory_vendor_id"]), int(metadata["device_id"]))


def run_in_one_buffer(brolly, session, feeds, like, offsets, parts=1):
    """Each tensor lies at its offset, in bytes. `like` has the outputs' shapes and types."""
    outputs = {output.name: x for output, x in zip(session.get_outputs(), like, strict=True)}
    size = max(offsets[name] + array.nbytes for name, array in (feeds | outputs).items())

    def view(memory, name, array):
        return np.ndarray(array.shape, array.dtype, memory, offsets[name])

    memory = np.zeros(size, np.uint8)
    for name, array in feeds.items():
        view(memory, name, array)[...] = array
    buffer, binding = brolly.to_device(memory), session.io_binding()
    native = binding._iobinding  # Only this takes a device of any vendor.
    for bind, arrays in ((native.bind_input, feeds), (native.bind_output, outputs)):
        for name, array in arrays.items():
            address = buffer.data_ptr() + offsets[name]
            bind(name, memory_place(brolly), element_type(array.dtype), array.shape, address)
    with brolly.computing(parts):
        session.run_with_iobinding(binding)
    after = buffer.numpy().copy()
    results = [view(after, name, array).copy() for name, array in outputs.items()]
    for name, array in outputs.items():
        view(after, name, array)[...] = view(memory, name, array)
    np.testing.assert_array_equal(after, memory, "memory outside the outputs has changed")
    return results


def check(brolly, graph, offsets, parts=1):
    model = graph.model(*(name for name in offsets if name not in graph.feeds))
    session = brolly.open(model, fallback=parts > 1)
    expected = reference.run(model, graph.feeds)
    for _ in range(2):
        actual = run_in_one_buffer(brolly, session, graph.feeds, expected, offsets, parts)
        for ours, theirs in zip(actual, expected, strict=True):
            assert_close(ours, theirs)


@pytest.mark.parametrize("shift", [-1024, -4, 0, 4, 1024])
@pytest.mark.parametrize("appends", [False, True])
def test_sliding_history(brolly, shift, appends):
    graph = Graph()
    h, x = graph.random_input(1, 64, 32), graph.random_input(1, 1, 32)
    kept = graph.node("Slice", h, [int(appends)], [63 + appends], [1])
    y = graph.node("Concat", *((kept, x) if appends else (x, kept)), axis=1)
    check(brolly, graph, {x: 0, h: 2048, y: 2048 + shift})


def test_output_that_is_fed_back(brolly):
    """The binding keeps the output that it allocated, so the second run reads and writes it."""
    graph = Graph()
    h = graph.random_input(96, 96)
    weight = graph.random(96, 96, scale=0.1)
    y = graph.node("MatMul", graph.node("Transpose", h), weight)
    session, expected = brolly.session(graph.model(y, graph.node("Neg", h))), graph.feeds[h]
    binding, state = session.io_binding(), brolly.to_device(expected)
    for output in session.get_outputs():
        binding._iobinding.bind_output(output.name, memory_place(brolly))
    for _ in range(3):
        binding.bind_ortvalue_input(h, state)
        with brolly.computing():
            session.run_with_iobinding(binding)
        state, negated = binding.get_outputs()
        assert_close(negated.numpy(), -expected)
        expected = expected.T @ weight
        assert_close(state.numpy(), expected)


@pytest.mark.parametrize("kind", ["Identity", "Transpose", "Neg", "Softmax"])
def test_states_that_swap_places(brolly, kind):
    graph = Graph()
    a, b = graph.random_input(64, 64), graph.random_input(64, 64)
    total = graph.node("Add", a, b)
    size = graph.feeds[a].nbytes
    offsets = {a: 0, b: size, graph.node(kind, a): size, graph.node(kind, b): 0, total: 2 * size}
    check(brolly, graph, offsets)


def test_output_of_a_wider_type(brolly):
    graph = Graph()
    x = graph.input(graph.rng.integers(0, 256, 8192, np.uint8))
    check(brolly, graph, {x: 0, graph.node("Cast", x, to=element_type(np.float32)): 0})


def test_input_that_a_fused_product_reads_as_its_residual(brolly):
    graph = Graph()
    x = graph.random_input(70, 192)
    normed = graph.node("SimplifiedLayerNormalization", x, graph.random(192))
    y = graph.node("Add", x, graph.node("MatMul", normed, graph.random(192, 192)))
    check(brolly, graph, {x: 0, y: 0})


def test_view_that_a_later_segment_reads(brolly):
    graph = Graph()
    x, dims = graph.random_input(8, 32), graph.input(np.array([-32, -8]))
    turned = graph.node("Transpose", x)
    early = graph.node("Exp", turned)
    late = graph.node("Add", turned, graph.node("Reshape", early, graph.node("Neg", dims)))
    check(brolly, graph, {dims: 0, x: 16, early: 0, late: 4096})


@pytest.mark.parametrize("condition", [False, True] if PASSES_CAPTURES else [])
def test_branches(brolly, condition):
    graph = Graph()
    x, flag = graph.random_input(48, 48), graph.input(np.array([condition]))
    branches = {}
    for side, kind in (("then_branch", "Transpose"), ("else_branch", "Identity")):
        result = helper.make_empty_tensor_value_info(side)
        branches[side] = helper.make_graph(
            [helper.make_node(kind, [x], [side])], side, [], [result]
        )
    check(brolly, graph, {flag: 0, x: 16, graph.node("If", flag, **branches): 32})


@pytest.mark.parametrize("trips", [0, 3] if PASSES_CAPTURES else [])
def test_loop_that_captures_its_input(brolly, trips):
    graph = Graph()
    x, count = graph.random_input(48, 48), graph.input(np.array([trips]))
    body = onnx.parser.parse_graph(
        f"""body (int64 i, bool go, float[48,48] a) => (bool go, float[48,48] b) {{
            turned = Transpose(a) b = Add(turned, {x}) }}"""
    )
    early = graph.node("Neg", x)
    check(
        brolly,
        graph,
        {count: 0, x: 16, early: 16, graph.node("Loop", count, None, early, body=body): 16384},
    )


def test_parts_around_a_declined_node(brolly):
    graph = Graph()
    h = graph.random_input(48, 48)
    signs = graph.node(FOREIGN, graph.node("MatMul", h, graph.random(48, 48)))
    y = graph.node("Concat", graph.node("MatMul", signs, h), graph.node("Transpose", h), axis=1)
    check(brolly, graph, {h: 0, y: 0}, parts=2)


def packed(arrays, gap=lambda: 0):
    """Offsets that put the arrays one after another."""
    offsets, end = {}, 0
    for name, array in arrays.items():
        offsets[name] = -(-(end + gap()) // array.itemsize) * array.itemsize
        end = offsets[name] + array.nbytes
    return offsets


@pytest.mark.parametrize("layout", ["in place", "swapped", "shifted", "growing", "keys alone"])
def test_cache(brolly, layout):
    attention = Attention(np.float32, past=(5, 9), capacity=None if layout == "growing" else 16)
    model = attention.model()
    session, feeds = brolly.session(model), attention.graph.feeds
    like = brolly.run(session, feeds)
    result, keys, values = (output.name for output in session.get_outputs())
    offsets = packed(feeds | {result: like[0]}, lambda: 2 * like[1].nbytes)
    pasts = ["past_key", "past_value"][:: -1 if layout == "swapped" else 1]
    for present, past in zip((keys, values), pasts, strict=True):
        offsets[present] = offsets[past] + 256 * (layout == "shifted")
    if layout == "keys alone":
        offsets[values] += like[2].nbytes
    outputs = run_in_one_buffer(brolly, session, feeds, like, offsets)
    attention.compare(outputs)
    # A copy would have cleared the unused slots.
    assert np.isnan(outputs[1]).any() == (layout in ("in place", "keys alone"))


def test_cache_whose_past_is_read_afterwards(brolly):
    attention = Attention(np.float32, past=(5,), capacity=8)
    attention.arrays["past_key"][:, :, 5:] = 3
    result, keys, values = (output.name for output in attention.model().graph.output)
    graph = attention.graph
    change = graph.node("Sub", keys, "past_key")
    session = brolly.session(graph.model(result, keys, values, change))
    like = brolly.run(session, graph.feeds)
    offsets = packed(graph.feeds | {result: like[0], change: like[3]})
    offsets |= {keys: offsets["past_key"], values: offsets["past_value"]}
    outputs = run_in_one_buffer(brolly, session, graph.feeds, like, offsets)
    attention.compare(outputs[:3])
    assert_close(outputs[3], outputs[1] - graph.feeds["past_key"])


def check_random_overlap(brolly, seed):
    """Short graphs leave inputs in use for longest. Each run has the tensors in other places."""
    graph = RandomGraph(seed)
    rng = graph.rng
    length = rng.integers(2, 8)
    while len(graph.full) < length:
        graph.grow()
    names = list(dict.fromkeys([*graph.results(), graph.full[1]]))
    model = graph.model(*names)
    session, expected_session = brolly.session(model), reference.session(model)

    def scatter(arrays):
        order = rng.permutation(list(arrays)).tolist()
        return packed({name: arrays[name] for name in order}, lambda: int(rng.choice([0, 4, 200])))

    for shape in SHAPES:
        feeds = graph.feeds_for(*shape)
        expected = expected_session.run(None, feeds)
        offsets, start = scatter(feeds), int(rng.choice([0, 0, 0, 1 << 16]))
        outputs = scatter(dict(zip(names, expected, strict=True)))
        offsets |= {name: start + offset for name, offset in outputs.items()}
        actual = run_in_one_buffer(brolly, session, feeds, expected, offsets)
        for name, ours, theirs in zip(names, actual, expected, strict=True):
            assert_close(ours, theirs, 1e-3, f"{name} at {shape} with {offsets}")


@pytest.mark.parametrize("seed", range(16))
def test_random_overlap(brolly, seed):
    check_random_overlap(brolly, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16, 500))
def test_much_random_overlap(brolly, seed):
    check_random_overlap(brolly, seed)
