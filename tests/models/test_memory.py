"""What a session holds, what it shares, and what it gives back."""

import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper

from support import reference
from support.compare import assert_close
from support.graph import FOREIGN, Graph, save_with_weight_file
from support.memory import MIB, device_tensor, foreign_memory, meter
from support.provider import EP_NAME, assignment, raises

LIMIT = f"ep.{EP_NAME.lower()}.memory_limit"
SLACK = 64 * MIB
WIDTH = 1024
ROWS_IN_MIB = MIB // (4 * WIDTH)
CAN_SHRINK = int(ort.__version__.split(".")[1]) >= 25


def warm_up(brolly):
    """Opens the device, so that its context and code are not counted."""
    graph = Graph()
    graph.check(brolly, graph.node("Neg", graph.random_input(4, 4)))


def spread(graph, row, rows):
    """[rows, WIDTH] in the arena, made from a few bytes of input. Gather is quick on the fakes."""
    return graph.node("Gather", row, rows)


def last_row(graph, value):
    return graph.node("Gather", value, np.array([-1, 0]))


class Activations:
    """Large activations, all alive at once, whose sizes the inputs choose. Outputs are small."""

    def __init__(self, brolly, count=1, limit=None):
        self.brolly = brolly
        graph = Graph()
        self.table = graph.random(2, WIDTH)
        table = graph.input(self.table, name="table")
        names = [graph.input(np.zeros(1, np.int64), [f"n{i}"], f"rows{i}") for i in range(count)]
        values = [spread(graph, table, name) for name in names]
        # Each value is read at places that depend on them all, so none can end sooner.
        ends = graph.node("Concat", *(last_row(graph, value) for value in values), axis=0)
        picks = graph.node("Cast", ends, to=TensorProto.INT64)
        picks = graph.node("Mul", graph.node("ReduceMin", picks, keepdims=0), np.zeros(2, np.int64))
        picks = graph.node("Add", picks, np.array([-1, 0]))
        self.model = graph.model(*(graph.node("Gather", value, picks) for value in values))
        self.session = brolly.session(self.model, config={LIMIT: limit} if limit else None)

    def run(self, *mebibytes, options=None):
        rows = [np.arange(max(2, int(size * ROWS_IN_MIB))) % 2 for size in mebibytes]
        feeds = {"table": self.table} | {f"rows{i}": part for i, part in enumerate(rows)}
        with self.brolly.computing():
            results = self.session.run(None, feeds, options)
        for result, part in zip(results, rows, strict=True):
            np.testing.assert_array_equal(result, self.table[part[[-1, 0]]])


class Tensors:
    """A large input, which ONNX Runtime copies to a GPU, and next to no work."""

    def __init__(self, brolly, limit=None):
        self.brolly = brolly
        graph = Graph()
        model = graph.model(last_row(graph, graph.input(graph.random(2, WIDTH), name="x")))
        self.session = brolly.session(model, config={LIMIT: limit} if limit else None)

    def run(self, mebibytes, options=None):
        x = np.zeros((max(2, int(mebibytes * ROWS_IN_MIB)), WIDTH), np.float32)
        x[-1] = np.arange(WIDTH)
        with self.brolly.computing():
            np.testing.assert_array_equal(self.session.run(None, {"x": x}, options)[0], x[[-1, 0]])


def shrinking(brolly):
    options = ort.RunOptions()
    arena = "cpu:0" if brolly.backend == "cpu" else "gpu:0"
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", arena)
    return options


@pytest.mark.only_on("real")
@pytest.mark.own_process
def test_a_growing_tensor_on_hardware(brolly):
    graph = Graph()
    model = graph.model(graph.node("Neg", graph.input(graph.random(2, WIDTH), name="x")))
    x = np.tile(graph.random(ROWS_IN_MIB, WIDTH), (512, 1))
    warm_up(brolly)
    held = meter(brolly)
    session = brolly.session(model)
    most = 0
    for size in range(8, 513, 8):
        [y] = brolly.run(session, {"x": x[: size * ROWS_IN_MIB]})
        np.testing.assert_array_equal(y[-ROWS_IN_MIB:], -x[:ROWS_IN_MIB])
        most = max(most, held())
    del session
    print(f"at most {most / MIB:.0f} MiB held, and {held() / MIB:.0f} MiB after closing")
    assert 1024 * MIB <= most <= 2.2 * 1024 * MIB
    assert held() <= 16 * MIB


@pytest.mark.only_on("fake")
@pytest.mark.own_process
def test_growing_tensors_are_bounded_and_go_back_with_the_last_session(brolly):
    warm_up(brolly)
    held = meter(brolly)
    first, second = Tensors(brolly), Tensors(brolly)
    small = []
    for size in range(8, 513, 8):
        device_tensor(brolly, size * MIB)
        small.append(device_tensor(brolly, 1000))
        assert held() <= 2 * size * MIB + SLACK
    survivor = device_tensor(brolly, 100 * MIB)
    del first
    second.run(8)
    del second
    del survivor
    assert held() <= 2 * MIB
    small.clear()
    assert held() == 0


@pytest.mark.parametrize("seed", range(2))
def test_random_shapes_and_sessions_stay_within_the_bound(brolly, seed):
    rng = np.random.default_rng(seed)
    largest_activation = 2 if brolly.is_fake else 24
    warm_up(brolly)
    held = meter(brolly)
    sessions, tensors, peak = {}, {}, 0
    for _ in range(60):
        place = int(rng.integers(3))
        running = 0
        action = rng.choice(["run", "tensor", "close"], p=[0.4, 0.5, 0.1])
        if action == "close":
            sessions.pop(place, None)
        elif action == "tensor" and brolly.backend != "cpu":
            tensors.pop(place, None)
            size = int(2 ** rng.uniform(8, 29))
            tensors[place] = size, device_tensor(brolly, size)
        elif place == 0:
            running = rng.uniform(0, 32)
            sessions.setdefault(place, [Tensors(brolly), 0])[0].run(running)
        else:
            sizes = np.zeros(8)
            sizes[rng.integers(8)] = rng.uniform(0, largest_activation)
            sessions.setdefault(place, [Activations(brolly, 8), 0])[0].run(*sizes)
            sessions[place][1] = max(sessions[place][1], sizes.sum())
        arenas = sum(arena for _, arena in sessions.values())
        peak = max(peak, (running + arenas) * MIB + sum(size for size, _ in tensors.values()))
        assert held() <= 2 * peak + SLACK
    tensors.clear()
    sessions.clear()
    assert held() <= 16 * MIB


def layers(graph, count, between):
    """Each layer keeps 1 MiB in the arena, and hands a few rows to the next."""
    value = graph.input(graph.random(2, WIDTH), name="x")
    rows = graph.input(np.arange(ROWS_IN_MIB) % 2, ["rows"], "rows")
    for _ in range(count):
        wide = spread(graph, value, rows)
        value = between(graph.node("Sub", last_row(graph, wide), graph.random(2, WIDTH)), wide)
    return graph.model(value)


def layers_in_parts(graph, count):
    def leave(value, _):
        """Without a product, the part would not be worth its copies."""
        return graph.node(FOREIGN, graph.node("MatMul", np.eye(2, dtype=np.float32), value))

    return layers(graph, count, leave)


def test_parts_share_their_activations(brolly):
    graph = Graph()
    model = layers_in_parts(graph, 32)
    [expected] = reference.run(model, graph.feeds)
    warm_up(brolly)
    session = brolly.open(model, fallback=True)
    held = meter(brolly)
    for _ in range(2):
        assert_close(brolly.run(session, graph.feeds, parts=32)[0], expected)
    assert held() <= 8 * MIB
    with brolly.counting() as rise:
        brolly.run(session, graph.feeds, parts=32)
    assert rise["driver_allocations"] == 0


def test_threads_keep_their_activations_apart_while_others_shrink(brolly):
    graph = Graph()
    model = layers_in_parts(graph, 4)
    session = brolly.open(model, fallback=True)
    sizes = range(2, 42, 5)
    cases = [{"x": graph.random(2, WIDTH), "rows": np.arange(rows) % 2} for rows in sizes]
    results = [reference.run(model, feeds)[0] for feeds in cases]
    shrink = shrinking(brolly) if CAN_SHRINK else None

    def work(seed):
        rng = np.random.default_rng(seed)
        for case in rng.integers(len(cases), size=12):
            [actual] = session.run(None, cases[case], shrink if rng.random() < 0.3 else None)
            np.testing.assert_array_equal(actual, results[case])

    with ThreadPoolExecutor(4) as pool, brolly.computing(4 * 12 * 4):
        list(pool.map(work, range(4)))


@pytest.mark.parametrize("carried", [False, True], ids=["within", "across"])
def test_segments_share_their_activations(brolly, carried):
    graph = Graph()

    def cut(value, wide):
        """A shape that a kernel computes. The wide value may have to outlast the cut."""
        top = graph.node("Sign", graph.node("ReduceMax", value, keepdims=0))
        shape = graph.node("Mul", top, np.array([-1, WIDTH], np.float32))
        shape = graph.node("Cast", shape, to=TensorProto.INT64)
        value = graph.node("Reshape", value, shape)
        if not carried:
            return value
        return graph.node("Add", value, last_row(graph, graph.node("Reshape", wide, shape)))

    model = layers(graph, 24, cut)
    warm_up(brolly)
    session = brolly.session(model)
    cases = [graph.feeds | {"rows": np.arange(rows) % 2} for rows in (4, ROWS_IN_MIB, 6, 6, 6)]
    results = [reference.run(model, feeds)[0] for feeds in cases]
    held = meter(brolly)
    for feeds, expected in zip(cases, results, strict=True):
        with brolly.counting() as rise:
            assert_close(brolly.run(session, feeds)[0], expected)
    assert held() <= 8 * MIB
    assert rise["driver_allocations"] == 0


def read_plainly(graph, value, weight):
    return graph.node("MatMul", value, graph.node("Mul", weight, graph.node("ReduceMax", value)))


def multiply(graph, value, weight):
    return graph.node("MatMul", value, weight)


def convolve(graph, value, weight):
    return graph.node("Conv", value, weight)


@pytest.mark.parametrize("in_file", [False, True], ids=["in_model", "in_file"])
@pytest.mark.parametrize("read", [read_plainly, multiply, convolve])
def test_a_weight_that_many_parts_read_is_held_once(brolly, tmp_path, read, in_file):
    graph = Graph()
    shape = (128, 128, 1, 1) if read is convolve else (128, 128)
    shared = graph.random(*shape)
    # The two differ in one bit, and must not be taken for each other.
    other = shared.copy()
    other.flat[0] *= -1
    weights = graph.constant(shared), graph.constant(other)
    value = graph.random_input(2, *shape[1:])
    results = []
    for part in range(6):
        results.append(read(graph, value, weights[part % 2]))
        value = graph.node(FOREIGN, results[-1])
    model = source = graph.model(*results)
    if in_file:
        save_with_weight_file(model, source := tmp_path / "model.onnx")
    with brolly.counting() as rise:
        session = brolly.open(source, fallback=True, optimised=False)
    assert 2 * shared.nbytes <= rise["weight_bytes_loaded"] < 2.1 * shared.nbytes
    expected = reference.run(model, graph.feeds)
    for ours, theirs in zip(brolly.run(session, graph.feeds, parts=6), expected, strict=True):
        assert_close(ours, theirs)


def test_branches_that_ort_runs_share_outer_weights_but_not_names(brolly):
    graph = Graph()
    outer, own = graph.random(128, 128), graph.random(2, 128, 128)
    x, weight = graph.random_input(2, 128), graph.constant(outer)

    def branch(side):
        nodes = [
            helper.make_node("MatMul", [x, weight], [f"a{side}"]),
            helper.make_node("MatMul", [f"a{side}", "own"], [f"b{side}"]),
            helper.make_node(FOREIGN, [f"b{side}"], [f"c{side}"], domain="ai.onnx.ml"),
        ]
        outputs = [helper.make_empty_tensor_value_info(f"{name}{side}") for name in "bc"]
        return helper.make_graph(
            nodes, "branch", [], outputs, [numpy_helper.from_array(own[side], "own")]
        )

    flag = graph.input(np.array(True), [], "flag")
    results = graph.node("If", flag, outputs=2, then_branch=branch(1), else_branch=branch(0))
    model = graph.model(*results, graph.node(FOREIGN, graph.node("MatMul", x, weight)))
    with brolly.counting() as rise:
        session = brolly.open(model, fallback=True, optimised=False)
    assert "If" in assignment(session)[1]
    assert rise["weight_bytes_loaded"] == 3 * outer.nbytes
    for side in (0, 1):
        actual = brolly.run(session, graph.feeds | {"flag": np.array(bool(side))}, parts=2)
        assert_close(actual[0], graph.feeds[x] @ outer @ own[side])


def run_shapes_that_each_fit(brolly, limit):
    """In 8 MiB."""
    activations = Activations(brolly, 3, limit)
    for sizes in [(5, 0, 0), (0, 5, 0), (0, 0, 4), (0, 0, 5), (2, 2, 1), (5, 0, 0)]:
        activations.run(*sizes)
    return activations


@pytest.mark.only_on("fake")
@pytest.mark.own_process(FAKE_GPU_MEMORY=str(8 * MIB))
def test_runs_that_each_fit_the_device_succeed_at_once(brolly):
    first = run_shapes_that_each_fit(brolly, None)
    # What an idle session holds yields to another's tensors and activations.
    Tensors(brolly).run(5)
    first.run(0, 5, 0)
    Activations(brolly).run(5)
    first.run(0, 5, 0)


def trade_input_for_activations(brolly, limit):
    """In 24 MiB. A small input must not keep the memory that a large one left."""
    graph = Graph()
    x, rows = graph.random(20 * ROWS_IN_MIB, WIDTH), np.arange(16 * ROWS_IN_MIB) % 2
    wide = spread(graph, graph.input(x, name="x"), graph.input(rows, ["rows"], "rows"))
    session = brolly.session(
        graph.model(last_row(graph, wide)), config={LIMIT: limit} if limit else None
    )
    for input_size, row_count in [(20, 2), (4, len(rows))] * 2:
        feeds = {"x": x[: input_size * ROWS_IN_MIB], "rows": rows[:row_count]}
        np.testing.assert_array_equal(brolly.run(session, feeds)[0], x[[1, 0]])


@pytest.mark.only_on("fake")
@pytest.mark.own_process(FAKE_GPU_MEMORY=str(1024 * MIB))
def test_so_do_runs_that_fit_what_others_leave_of_it(brolly):
    warm_up(brolly)
    with foreign_memory(brolly, 1000 * MIB):
        trade_input_for_activations(brolly, None)


def test_runs_that_each_fit_the_limit_succeed_at_once(brolly):
    warm_up(brolly)
    held = meter(brolly)
    activations = run_shapes_that_each_fit(brolly, "6MiB")
    assert held() <= 8 * MIB
    with raises("memory_limit"):
        activations.run(3, 3, 1)
    trade_input_for_activations(brolly, "24MiB")


@pytest.mark.parametrize("kind", [Activations, Tensors])
def test_the_shrinkage_option_gives_memory_back(brolly, kind):
    if brolly.backend != "cpu" and not CAN_SHRINK:
        pytest.skip(f"ONNX Runtime {ort.__version__} cannot shrink a plugin's allocator")
    model = kind(brolly)
    model.run(0, options=shrinking(brolly))
    held = meter(brolly)
    model.run(8)
    assert held() >= 8 * MIB or (kind is Tensors and brolly.backend == "cpu")
    model.run(8, options=shrinking(brolly))
    assert held() <= 2 * MIB
    model.run(0.5)
    assert held() <= 6 * MIB


def amount_needed(error):
    return int(re.search(r"needs at least (\d+) bytes", str(error.value))[1])


def test_past_the_limit_a_run_tells_what_it_needs(brolly):
    activations = Activations(brolly, limit="2MiB")
    for _ in range(2):
        activations.run(1)
        with raises(f"memory_limit is {2 * MIB}") as error:
            activations.run(3)
    assert 3 * MIB < amount_needed(error) < 3.2 * MIB
    Activations(brolly, limit=str(amount_needed(error) + 65536)).run(3)


@pytest.mark.only_on("cuda", "hip")
def test_the_limit_covers_inputs_and_outputs(brolly):
    tensors = Tensors(brolly, limit="4MiB")
    held = meter(brolly)
    for size in (1, 3.8, 2, 3.5):
        tensors.run(size)
        assert held() <= 4 * MIB or not brolly.is_fake
        with raises("memory_limit") as error:
            tensors.run(5)
        assert 5 * MIB < amount_needed(error) < 5.5 * MIB

    graph = Graph()
    rows = graph.input(np.zeros(2, np.int64), ["rows"], "rows")
    model = graph.model(spread(graph, graph.random(2, WIDTH), rows))
    session = brolly.session(model, config={LIMIT: "1MiB"})
    with raises("needs at least .* memory_limit"):
        session.run(None, {"rows": np.zeros(2 * ROWS_IN_MIB, np.int64)})
    assert_close(brolly.run(session, graph.feeds)[0], reference.run(model, graph.feeds)[0])


@pytest.mark.only_on("cuda", "hip")
@pytest.mark.parametrize("limit", [None, "64MiB"])
def test_a_tensor_that_grows_in_small_steps_seldom_calls_the_driver(brolly, limit):
    tensors = Tensors(brolly, limit)
    with brolly.counting() as rise:
        for rows in range(256, 384):
            tensors.run(rows / ROWS_IN_MIB)
    assert rise["driver_allocations"] <= 10


def test_weights_past_the_limit_fail_the_session(brolly, monkeypatch):
    graph = Graph()
    rows = graph.input(np.zeros(2, np.int64), ["rows"], "rows")
    model = graph.model(spread(graph, graph.random(ROWS_IN_MIB, WIDTH), rows))
    monkeypatch.setenv("BROLLY_MEMORY_LIMIT", "500kB")
    with raises("weights.*memory_limit") as error:
        brolly.session(model)
    assert MIB <= amount_needed(error) < 1.1 * MIB
    brolly.run(brolly.session(model, config={LIMIT: "0"}), graph.feeds)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("1048576", MIB),
        ("1048576B", MIB),
        ("1024KiB", MIB),
        ("1m", MIB),
        ("1Mi", MIB),
        ("1.5 MiB", 1.5 * MIB),
        ("1.6MB", 1_600_000),
        ("0.0016gb", 1_600_000),
    ],
)
def test_units_of_the_limit(brolly, text, size):
    with raises(f"memory_limit is {size:.0f};"):
        Activations(brolly, limit=text).run(2)


@pytest.mark.parametrize(
    "text", ["-1", "much", "GiB", "1.5", "1.", "1e9", "2 GiBs", "1,5G", "9" * 30, "9" * 400 + "T"]
)
def test_a_bad_limit_is_refused(brolly, text):
    with raises("memory_limit.*not an amount of memory"):
        Activations(brolly, limit=text)
