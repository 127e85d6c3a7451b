"""Models that ONNX Runtime compiles ahead of time."""

import numpy as np
import onnxruntime as ort
import pytest

from support import reference
from support.compare import assert_close
from support.graph import Graph, save_with_weight_file


@pytest.fixture(params=[np.float32, np.float16])
def source(request, tmp_path):
    graph = Graph(request.param)
    image = graph.node(
        "Conv", graph.random_input(1, 16, 6, 6), graph.random(16, 16, 3, 3, scale=0.1)
    )
    model = graph.model(graph.node("MatMul", graph.node("Relu", image), graph.random(4, 8)))
    save_with_weight_file(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx", graph.feeds, reference.run(model, graph.feeds)[0]


@pytest.fixture
def options(brolly):
    options = ort.SessionOptions()
    options.add_provider_for_devices(brolly.devices[:1], {"profile": brolly.backend, "strict": "1"})
    return options


def test_model_compiler(brolly, source, options, tmp_path):
    path, feeds, expected = source
    ort.ModelCompiler(options, path).compile_to_file(str(tmp_path / "compiled.onnx"))
    assert_close(brolly.run(brolly.session(tmp_path / "compiled.onnx"), feeds)[0], expected)


def test_context_enable(brolly, source, options, tmp_path):
    path, feeds, expected = source
    options.add_session_config_entry("ep.context_enable", "1")
    session = ort.InferenceSession(path, options, enable_fallback=False)
    assert_close(session.run(None, feeds)[0], expected)
    assert_close(brolly.run(brolly.session(tmp_path / "model_ctx.onnx"), feeds)[0], expected)


def test_the_saved_model_keeps_each_attribute_and_weight(brolly, options, tmp_path):
    graph = Graph()
    operands = graph.random_input(8, 4), graph.random(8, 16), graph.random(16)
    model = graph.model(graph.node("Gemm", *operands, alpha=0.5, beta=2.0, transA=1))
    compiled = ort.ModelCompiler(options, model.SerializeToString()).compile_to_bytes()
    [y] = brolly.run(brolly.session(compiled), graph.feeds)
    assert_close(y, reference.run(model, graph.feeds)[0])
