"""Plugins from their makers' wheels: WebGPU registers kernels, and OpenVINO compiles graphs."""

from pathlib import Path

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_openvino
import onnxruntime_ep_webgpu
import pytest

from support.graph import Graph
from support.provider import EP_NAME, raises

DRIVERS = Path(__file__).parents[2] / ".deps" / "vulkan" / "share" / "vulkan" / "icd.d"
IS_INTEL = "GenuineIntel" in Path("/proc/cpuinfo").read_text()


def check_layer(umbrella, provider, **options):
    graph = Graph()
    weight = graph.random(16, 8)
    model = graph.model(graph.node("Relu", graph.node("MatMul", graph.random_input(4, 16), weight)))
    session = umbrella.open(model, **options)
    assert session.get_providers()[0] == provider
    [output] = session.run(None, graph.feeds)
    np.testing.assert_allclose(output, np.maximum(graph.feeds["input0"] @ weight, 0), atol=0.1)


@pytest.mark.only_on("cpu")
@pytest.mark.own_process(
    ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER="1", VK_ICD_FILENAMES=str(DRIVERS / "lvp_icd.x86_64.json")
)
def test_webgpu_on_lavapipe(umbrella):
    library = onnxruntime_ep_webgpu.get_library_path()
    umbrella.register(BROLLY_DELEGATES=f"webgpu={library}", BROLLY_PROFILE="webgpu")
    assert umbrella.backends() == ["webgpu"]
    check_layer(umbrella, "WebGpuExecutionProvider")
    with raises("delegate 'webgpu' failed.*sideways"):
        check_layer(umbrella, "WebGpuExecutionProvider", preferredLayout="sideways")

    data = np.arange(8, dtype=np.float32)
    vendor = int(umbrella.devices[0].ep_metadata["memory_vendor_id"])
    value = ort.OrtValue.ortvalue_from_numpy(data, "gpu", 0, vendor)
    np.testing.assert_array_equal(value.numpy(), data)


@pytest.mark.only_on("cpu")
@pytest.mark.own_process
def test_openvino(umbrella):
    """The plugin offers Intel's processors alone. On any other it must count as absent."""
    umbrella.register(BROLLY_DELEGATES=f"openvino={onnxruntime_ep_openvino.get_library_path()}")
    if IS_INTEL:
        check_layer(umbrella, "OpenVINOExecutionProvider", profile="openvino", strict="1")
        return
    assert umbrella.who_runs(profile="openvino") == EP_NAME
    with raises("openvino backend is absent: it supports no device"):
        umbrella.who_runs(profile="openvino", strict="1")


@pytest.mark.only_on("cuda")
@pytest.mark.own_process
@pytest.mark.skipif(not IS_INTEL, reason="OpenVINO offers Intel's processors alone")
def test_openvino_in_place_of_a_gpu(umbrella):
    library = onnxruntime_ep_openvino.get_library_path()
    umbrella.register(BROLLY_DELEGATES=f"openvino={library}", BROLLY_PROFILE="openvino")
    assert set(umbrella.backends()) == {"openvino"}
    check_layer(umbrella, "OpenVINOExecutionProvider")
