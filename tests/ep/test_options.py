"""Options, profiles and strict mode, as a Python program meets them."""

import numpy as np
import onnxruntime as ort
import pytest

from ep.log import warnings
from support.graph import Graph
from support.provider import EP_NAME, assignment, raises

WARNING = 2


def open_session(brolly, model, **options):
    """With Python's own retry on the CPU left on, which must not hide an error of ours."""
    settings = ort.SessionOptions()
    settings.log_severity_level = WARNING
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    settings.add_provider_for_devices(brolly.devices[:1], options)
    return ort.InferenceSession(model.SerializeToString(), settings)


@pytest.fixture
def sum_model():
    graph = Graph()
    return graph.model(graph.node("Add", graph.random_input(2, 4), graph.random_input(2, 4)))


@pytest.fixture
def mixed_model():
    graph = Graph()
    square = graph.node("MatMul", graph.random_input(4, 4), graph.random(4, 4))
    return graph.model(graph.node("Det", square))


@pytest.mark.parametrize("profile", ["llm", "LLM", "hip", "5"])
def test_profiles_that_mean_our_engine(brolly, sum_model, capfd, profile):
    session = open_session(brolly, sum_model, profile=profile, strict="1")
    assert assignment(session) == ([["Add"]], [])
    assert warnings(capfd) == []


@pytest.mark.parametrize("options", [{}, {"profile": ""}, {"profile": "Auto"}, {"profile": "0"}])
def test_auto_without_a_gpu_leaves_what_is_no_decoder(brolly, sum_model, capfd, options):
    expected = ([], ["Add"]) if brolly.backend == "cpu" else ([["Add"]], [])
    assert assignment(open_session(brolly, sum_model, **options)) == expected
    assert ["profile=cpu" in line for line in warnings(capfd)] == [True] * (brolly.backend == "cpu")


@pytest.mark.parametrize(("profile", "backend"), [("optimize", "migraphx"), ("1", "directml")])
def test_absent_backend(brolly, sum_model, capfd, profile, backend):
    session = open_session(brolly, sum_model, profile=profile)
    assert assignment(session) == ([["Add"]], [])
    [warning] = warnings(capfd)
    assert f"BROLLY_PROFILE={backend}" in warning
    with raises(f"{backend} backend is absent"):
        open_session(brolly, sum_model, profile=profile, strict="1")


@pytest.mark.only_on("cuda", "hip")
def test_cpu_profile_on_a_gpu_names_the_variable(brolly, sum_model):
    with raises("BROLLY_PROFILE=cpu"):
        open_session(brolly, sum_model, profile="cpu", strict="true")


def test_declined_node_warns_once_or_fails_when_strict(brolly, mixed_model, capfd):
    assert assignment(open_session(brolly, mixed_model, profile="llm")) == ([["MatMul"]], ["Det"])
    [warning] = warnings(capfd)
    assert "1 of 2 nodes" in warning
    with raises("strict=1.*Det"):
        open_session(brolly, mixed_model, strict="1")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"profile": "fast"}, "unknown profile 'fast'.*auto.*llm.*migraphx"),
        ({"profile": "%s" * 100}, "more than 63 characters"),
        ({"profil": "llm"}, "unknown option 'profil'.*profile, device_id, strict"),
        ({"strict": "maybe"}, "strict.*neither 0 nor 1"),
        ({"threads": "-1"}, "threads.*from 0 to 1024"),
        ({"threads": "2x"}, "threads.*whole number"),
        ({"device_id": "9" * 30}, "device_id.*whole number"),
        ({"device_id": "7"}, "device_id is 7.*BROLLY_DEVICE_ID"),
    ],
)
def test_bad_option(brolly, sum_model, options, reason):
    with raises(reason):
        open_session(brolly, sum_model, **options)


def test_keys_of_amds_umbrella_are_accepted(brolly, sum_model):
    options = {"model_arch": "llama", "exhaustive_tune": "1", "static_pad_seq_len": "128"}
    options["compute_mode"] = "balanced"
    assert assignment(open_session(brolly, sum_model, **options)) == ([["Add"]], [])


def test_an_option_overrides_its_variable(brolly, mixed_model, monkeypatch):
    monkeypatch.setenv("BROLLY_STRICT", "1")
    with raises("strict=1"):
        open_session(brolly, mixed_model)
    assert EP_NAME in open_session(brolly, mixed_model, strict="0").get_providers()


@pytest.mark.parametrize("threads", ["1", "3"])
def test_thread_count_changes_no_result(brolly, threads):
    graph = Graph()
    weight = graph.random(64, 512)
    model = graph.model(graph.node("MatMul", graph.random_input(5, 64), weight))
    session = open_session(brolly, model, profile="llm", threads=threads)
    [product] = brolly.run(session, graph.feeds)
    np.testing.assert_allclose(product, graph.feeds["input0"] @ weight, atol=1e-4)


@pytest.mark.only_on("fake")
@pytest.mark.own_process(FAKE_GPU_COUNT="2")
def test_a_session_given_several_gpus_runs_on_the_first(brolly, sum_model):
    def open_on(devices, **options):
        settings = ort.SessionOptions()
        settings.add_provider_for_devices(devices, options)
        return ort.InferenceSession(sum_model.SerializeToString(), settings, enable_fallback=False)

    if int(ort.__version__.split(".")[1]) < 27:
        with raises("same device_memory_info"):
            open_on(brolly.devices)
        return
    ones = np.ones((2, 4), np.float32)
    for devices in (brolly.devices, brolly.devices[::-1]):
        [total] = brolly.run(open_on(devices), {"input0": ones, "input1": ones})
        np.testing.assert_array_equal(total, 2 * ones)
    with raises("device_id is 1, but the session's first device is 0"):
        open_on(brolly.devices, device_id="1")
