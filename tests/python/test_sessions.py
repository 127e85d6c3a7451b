"""The package's short ways: register, session and DLPack."""

import numpy as np
import onnxruntime as ort
import pytest

import onnxruntime_ep_brolly as package
from support.graph import FOREIGN, Graph
from support.provider import raises

X = np.arange(8, dtype=np.float32)
DLPACK_DEVICES = {"cpu": 1, "cuda": 2, "hip": 10}


def model(op_type):
    graph = Graph()
    return graph.model(graph.node(op_type, graph.input(X, name="x"))).SerializeToString()


def test_register_twice(brolly):
    assert len(package.register()) == len(package.register()) == len(brolly.devices)


def test_sessions_share_their_settings(brolly, tmp_path):
    (tmp_path / "model.onnx").write_bytes(model("Neg"))
    settings = ort.SessionOptions()
    for source in (tmp_path / "model.onnx", model("Neg")):
        session = package.session(source, settings, strict=True, device_id=0)
        assert (brolly.run(session, {"x": X})[0] == -X).all()


def test_a_session_refuses_what_it_cannot_do(brolly):
    with raises("strict"):
        package.session(model(FOREIGN), strict=True)
    with raises("unknown option 'strikt'"):
        package.session(model("Neg"), strikt=True)
    with pytest.raises(package.BrollyError, match="no device 9"):
        package.session(model("Neg"), device_id=9)


def test_dlpack_shares_memory_both_ways(brolly):
    session = package.session(model("Neg"), strict=True)
    exported = package.to_dlpack(original := brolly.to_device(X))
    assert exported.__dlpack_device__() == (DLPACK_DEVICES[brolly.backend], 0)
    shared = package.from_dlpack(exported)
    assert shared.data_ptr() == original.data_ptr()
    assert (session.run(None, {"x": shared})[0] == -X).all()


@pytest.mark.only_on("cpu")
def test_dlpack_refuses_a_strided_tensor():
    with pytest.raises(package.BrollyError, match="contiguous"):
        package.from_dlpack(X[::2])
