"""Vision networks as ONNX Runtime's quantiser and optimiser save them."""

from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

from support import reference, vision
from support.compare import assert_close


@pytest.fixture(params=["mobilenet", "yolo"])
def network(request, tmp_path):
    net, model = vision.build(request.param, np.float32, 8)
    onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "float.onnx")
    return tmp_path / "float.onnx", {"x": net.random(2, 3, 64, 32)}


def run_both(brolly, path, feeds, marker):
    model = onnx.load(path)
    assert marker in {node.op_type for node in model.graph.node}
    return zip(brolly.run(brolly.session(model), feeds), reference.run(model, feeds), strict=True)


def test_optimised(brolly, network, tmp_path):
    source, feeds = network
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    ort.InferenceSession(source, options, ["CPUExecutionProvider"])
    for ours, theirs in run_both(brolly, options.optimized_model_filepath, feeds, "Conv"):
        assert_close(ours, theirs, 2e-4)


@pytest.mark.parametrize(
    ("form", "marker"), [(QuantFormat.QOperator, "QLinearConv"), (QuantFormat.QDQ, "Conv")]
)
def test_quantised(brolly, network, tmp_path, form, marker):
    source, feeds = network
    samples = iter([feeds])
    reader = SimpleNamespace(get_next=lambda: next(samples, None))
    types = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
    quantize_static(source, tmp_path / "int8.onnx", reader, form, per_channel=False, **types)
    exact = reference.run(onnx.load(source), feeds)
    pairs = run_both(brolly, tmp_path / "int8.onnx", feeds, marker)
    # A tie that rounds the other way spreads through later layers, so the measure is the distance
    # from the float model.
    for (ours, theirs), wanted in zip(pairs, exact, strict=True):
        assert np.linalg.norm(ours - wanted) <= 1.3 * np.linalg.norm(theirs - wanted)
