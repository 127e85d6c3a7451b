"""Registrations that a test makes and undoes itself, each under variables of its own."""

import gc
from pathlib import Path

import onnxruntime as ort
import pytest

from support.graph import Graph
from support.provider import EP_NAME

REGISTRATION = "umbrella"


class Umbrella:
    def __init__(self, config, monkeypatch):
        self.backend = config.getoption("--backend")
        self.library = Path(config.getoption("--library")).resolve()
        self.stand_in = self.library.parent / "tests" / "umbrella" / "libstand_in.so"
        self.devices = None
        self._monkeypatch = monkeypatch

    def register(self, library=None, **variables):
        for name, value in {"BROLLY_PROFILE": "", **variables}.items():
            self._monkeypatch.setenv(name, str(value))
        earlier = len(self._find_devices())
        ort.register_execution_provider_library(REGISTRATION, str(library or self.library))
        self.devices = self._find_devices()[earlier:]

    def unregister(self):
        gc.collect()
        if self.devices is not None:
            self.devices = None
            ort.unregister_execution_provider_library(REGISTRATION)

    @staticmethod
    def _find_devices():
        return [device for device in ort.get_ep_devices() if device.ep_name == EP_NAME]

    def backends(self):
        return [device.ep_metadata["backend"] for device in self.devices]

    def open(self, model, config=None, **options):
        settings = ort.SessionOptions()
        settings.intra_op_num_threads = 1
        for key, value in {"session.disable_cpu_ep_fallback": "1", **(config or {})}.items():
            settings.add_session_config_entry(key, value)
        settings.add_provider_for_devices(self.devices[:1], options)
        return ort.InferenceSession(model.SerializeToString(), settings, enable_fallback=False)

    def who_runs(self, **options):
        """The provider that runs an Identity node correctly under these options."""
        graph = Graph()
        session = self.open(
            graph.model(graph.node("Identity", graph.random_input(3, 5))), **options
        )
        [output] = session.run(None, graph.feeds)
        assert (output == graph.feeds["input0"]).all()
        return session.get_providers()[0]


@pytest.fixture
def umbrella(request, monkeypatch):
    umbrella = Umbrella(request.config, monkeypatch)
    yield umbrella
    umbrella.unregister()
