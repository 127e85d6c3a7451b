"""brolly under stock ONNX Runtime, with proof of what ran where."""

import ctypes
import os
from contextlib import contextmanager
from unittest import mock

import onnx
import onnxruntime as ort
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as ort_state

EP_NAME = "BrollyExecutionProvider"
BACKENDS = ("cpu", "cuda", "hip")
COUNTERS = (
    *(f"runs.{backend}" for backend in BACKENDS),
    "launches",
    "graph.builds",
    "graph.patches",
    "graph.replays",
    "driver_allocations",
    "bytes_to_device",
    "bytes_to_host",
    "weight_bytes_loaded",
)
# ONNX Runtime's exceptions have no base class of their own, and a bound run raises RuntimeError.
ORT_ERRORS = (
    RuntimeError,
    *(
        kind
        for kind in vars(ort_state).values()
        if isinstance(kind, type) and issubclass(kind, Exception)
    ),
)
ORT_RELEASE = int(ort.__version__.split(".")[1])
# An older ONNX Runtime does not give a fused node the values that its branches read.
PASSES_CAPTURES = ORT_RELEASE >= 27
LOG_INFO = 1
LOG_WARNING = 2
LOG_FATAL = 4


def raises(pattern):
    """Expect an error from ONNX Runtime whose message names the cause."""
    return pytest.raises(ORT_ERRORS, match=f"(?is){pattern}")


def at_precision(precision):
    """A session's `config` for that option."""
    return {f"ep.{EP_NAME.lower()}.precision": precision}


def require_schema(op_type, name):
    """Skip where this ONNX Runtime refuses an input or attribute before any provider sees it."""
    for schema in ort_state.get_all_operator_schema():
        if schema.name == op_type and (
            name in schema.attributes or any(formal.name == name for formal in schema.inputs)
        ):
            return
    pytest.skip(f"ONNX Runtime {ort.__version__} does not know {name} of {op_type}")


def as_source(model):
    """What InferenceSession takes, from a ModelProto, bytes or a path."""
    if isinstance(model, onnx.ModelProto):
        return model.SerializeToString()
    return model if isinstance(model, bytes) else str(model)


def assignment(session):
    """The operator types of each part of the graph: (brolly's parts, all other nodes)."""
    ours, others = [], []
    for part in session.get_provider_graph_assignment_info():
        op_types = [node.op_type for node in part.get_nodes()]
        if part.ep_name == EP_NAME:
            ours.append(op_types)
        else:
            others += op_types
    return ours, others


class Provider:
    """The library, registered once, and its devices of the backend under test."""

    def __init__(self, library, backend, is_fake):
        self.backend = backend
        self.is_fake = is_fake
        self.library = library
        self._library = ctypes.CDLL(str(library))
        self._library.brolly_counter.restype = ctypes.c_void_p
        if not self._find_devices():
            with mock.patch.dict(os.environ, BROLLY_PROFILE=backend):
                ort.register_execution_provider_library(EP_NAME, str(library))
        self.devices = [
            device for device in self._find_devices() if device.ep_metadata["backend"] == backend
        ]
        assert self.devices, f"brolly offers no {backend} device"

    @staticmethod
    def _find_devices():
        return [device for device in ort.get_ep_devices() if device.ep_name == EP_NAME]

    def counter(self, name):
        value = ctypes.c_uint64()
        assert self._library.brolly_counter(name.encode(), ctypes.byref(value)) is None
        return value.value

    @contextmanager
    def counting(self):
        """Yields a dict that holds, after the block, how far each counter rose in it."""
        before = {name: self.counter(name) for name in COUNTERS}
        rise = {}
        yield rise
        rise.update({name: self.counter(name) - before[name] for name in COUNTERS})

    @contextmanager
    def computing(self, times=1):
        """Like counting, and the backend under test must compute just so many fused nodes."""
        with self.counting() as rise:
            yield rise
        runs = {backend: rise[f"runs.{backend}"] for backend in BACKENDS}
        assert runs == {**dict.fromkeys(BACKENDS, 0), self.backend: times}

    def open(
        self, model, *, fallback, device=0, config=None, log_level=LOG_FATAL, optimised=True, **own
    ):
        """Further arguments are brolly's own options."""
        options = ort.SessionOptions()
        if not optimised:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = log_level
        options.intra_op_num_threads = 2
        entries = {
            "session.disable_cpu_ep_fallback": "0" if fallback else "1",
            "session.record_ep_graph_assignment_info": "1",
            "session.intra_op.allow_spinning": "0",
            **(config or {}),
        }
        for key, value in entries.items():
            options.add_session_config_entry(key, value)
        options.add_provider_for_devices([self.devices[device]], {"profile": self.backend, **own})
        return ort.InferenceSession(as_source(model), options, enable_fallback=False)

    def session(self, model, **arguments):
        """A session in which the whole model is one fused node of brolly's."""
        session = self.open(model, fallback=False, **arguments)
        ours, others = assignment(session)
        assert (len(ours), others) == (1, [])
        return session

    def run(self, session, feeds, parts=1):
        with self.computing(parts):
            return session.run(None, feeds)

    def refusal(self, model, capfd):
        """All that a user is told about a model that brolly must not take: error and log."""
        capfd.readouterr()
        with pytest.raises(ORT_ERRORS) as error:
            self.open(model, fallback=False, log_level=LOG_INFO)
        log = [line for line in capfd.readouterr().err.splitlines() if "brolly" in line.lower()]
        return "\n".join([str(error.value), *log])

    def to_device(self, array, device=0):
        if self.backend == "cpu":
            return ort.OrtValue.ortvalue_from_numpy(array.copy())
        metadata = self.devices[device].ep_metadata
        return ort.OrtValue.ortvalue_from_numpy(
            array, "gpu", int(metadata["device_id"]), int(metadata["memory_vendor_id"])
        )
