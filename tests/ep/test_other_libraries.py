"""brolly beside another library that uses the same GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as ort_state

from support.graph import Graph
from support.other_library import DEFAULT_STREAM
from support.provider import EP_NAME, raises

pytestmark = pytest.mark.only_on("fake")

COUNT = 64


def chain(*op_types):
    graph = Graph()
    value = graph.input(np.zeros(COUNT, np.float32), name="x")
    for op_type in op_types:
        value = graph.node(op_type, value)
    graph.nodes[-1].output[0] = "y"
    return graph.model("y")


def open_on_stream(brolly, model, stream):
    return brolly.session(model, config={f"ep.{EP_NAME.lower()}.user_compute_stream": str(stream)})


def bind(brolly, session, x, y):
    """Each is an address on the device, or None to leave it unbound."""
    vendor = int(brolly.devices[0].ep_metadata["memory_vendor_id"])
    place = ort_state.OrtDevice(ort_state.OrtDevice.gpu(), 0, vendor, 0)
    binding = session.io_binding()
    if x:
        binding._iobinding.bind_input("x", place, np.float32, [COUNT], x)
    if y:
        binding._iobinding.bind_output("y", place, np.float32, [COUNT], y)
    else:
        binding.bind_output("y")
    return binding


def result(session, binding):
    session.run_with_iobinding(binding)
    return set(binding.copy_outputs_to_cpu()[0].tolist())


def test_an_input_that_another_thread_bound_has_arrived(brolly):
    session = brolly.session(chain("Neg"))
    binding = bind(brolly, session, None, None)
    with ThreadPoolExecutor(1) as pool:
        for value in (1, 2):
            pool.submit(binding.bind_cpu_input, "x", np.full(COUNT, value, np.float32)).result()
            assert result(session, binding) == {-value}


def test_synchronize_inputs_waits_for_any_stream(brolly, other):
    session, x = brolly.session(chain("Neg")), other.tensor(1)
    binding = bind(brolly, session, x, None)
    other.fill(x, 7, other.stream())
    binding.synchronize_inputs()
    assert result(session, binding) == {-7}


def test_a_bound_input_follows_the_default_stream(brolly, other):
    session, x = brolly.session(chain("Neg")), other.tensor(1)
    binding = bind(brolly, session, x, None)
    for value in range(2, 6):
        other.fill(x, value)
        assert result(session, binding) == {-value}


def test_an_input_that_only_the_cpu_reads_follows_it_too(brolly, other):
    graph = Graph()
    x = graph.input(np.zeros(COUNT, np.float32), name="x")
    negated = graph.node("Scaler", x, scale=[-1.0], offset=[0.0], domain="ai.onnx.ml")
    graph.node("ReduceMax", negated)
    graph.nodes[-1].output[0] = "y"
    session, x = brolly.open(graph.model("y"), fallback=True), other.tensor(1)
    other.fill(x, 7)
    assert result(session, bind(brolly, session, x, None)) == {-7}


def test_a_bound_output_is_not_written_while_the_default_stream_reads_it(brolly, other):
    """PyTorch hands out memory that its own queued kernels still use."""
    session, y, saved = brolly.session(chain("Neg")), other.tensor(3), other.tensor(0)
    binding = bind(brolly, session, None, y)
    binding.bind_cpu_input("x", np.ones(COUNT, np.float32))
    other.copy(saved, y)
    session.run_with_iobinding(binding)
    assert (other.read(saved), other.read(y)) == ({3}, {-1})


def test_reading_a_value_follows_the_default_stream(brolly, other):
    value = brolly.to_device(np.ones(COUNT, np.float32))
    other.fill(value.data_ptr(), 7)
    assert set(value.numpy().tolist()) == {7}


def test_a_run_on_host_tensors_waits_for_no_other_library(brolly, other):
    session, tensor = brolly.session(chain("Neg")), other.tensor(1)
    other.fill(tensor, 7)
    brolly.run(session, {"x": np.ones(COUNT, np.float32)})
    assert other.read(tensor, other.stream()) == {1}


@pytest.mark.parametrize("is_default", [False, True])
def test_runs_take_their_place_in_the_callers_stream(brolly, other, is_default):
    stream = DEFAULT_STREAM if is_default else other.stream()
    session = open_on_stream(brolly, chain("Neg"), stream)
    x, y = other.tensor(1), other.tensor(0)
    kept = [other.tensor(0) for _ in range(3)]
    binding = bind(brolly, session, x, y)
    options = ort.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    for value, tensor in enumerate(kept, 5):
        other.fill(x, value, stream)
        session.run_with_iobinding(binding, options)
        other.copy(tensor, y, stream)
        if tensor == kept[0]:
            assert other.read(y, other.stream()) == {0}, "the run waited on the host"
    assert [other.read(tensor, stream) for tensor in kept] == [{-5}, {-6}, {-7}]


def test_the_callers_stream_may_go_before_the_session(brolly, other):
    stream = other.stream()
    session = open_on_stream(brolly, chain("Neg"), hex(stream))
    assert set(brolly.run(session, {"x": np.ones(COUNT, np.float32)})[0].tolist()) == {-1}
    other.destroy(stream)
    del session


@pytest.mark.parametrize("text", ["", "-1", "stream", "12 ", "9" * 30])
def test_a_stream_that_is_no_address(brolly, text):
    with raises("user_compute_stream.*not the address"):
        open_on_stream(brolly, chain("Neg"), text)


@pytest.mark.only_on("hip")
@pytest.mark.own_process(FAKE_GPU_MEMORY=str(256 << 20))
def test_no_error_of_ours_is_left_for_the_next_reader(brolly, other):
    graph = Graph()
    rows = graph.input(np.array([4, COUNT]), name="rows")
    session = brolly.session(graph.model(graph.node("Expand", graph.random_input(COUNT), rows)))
    brolly.run(session, graph.feeds)
    assert other.driver.hipGetLastError() == 0
    with raises("memory"):
        session.run(None, {**graph.feeds, "rows": np.array([1 << 22, COUNT])})
    assert other.driver.hipGetLastError() == 0
