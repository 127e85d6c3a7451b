"""What InferenceSession does in a redirected program."""

import ctypes
import os
import threading
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnxruntime as ort
from onnxruntime.capi.onnxruntime_inference_collection import check_and_normalize_provider_args

from ..registration import device_with_id, get_ep_name, providers_for
from . import providers, say, target

_RECORD_KEY = "session.record_ep_graph_assignment_info"
_LOG_DEFAULT, _LOG_WARNINGS, _LOG_ERRORS = -1, 2, 3

_create = ort.InferenceSession._create_inference_session
_available = ort.get_available_providers

_already_ours: "weakref.WeakSet[Any]" = weakref.WeakSet()
_on_gpu: "weakref.WeakSet[Any]" = weakref.WeakSet()
_lock = threading.RLock()


def note_choice(settings: Any) -> None:
    """The program has named one of brolly's devices itself, and its choice stands."""
    _already_ours.add(settings)


def _label(session: Any) -> str:
    if session._model_path is None:
        return "a model in memory"
    name = Path(os.fsdecode(session._model_path)).name
    return name if name.isprintable() else repr(name)


def _read_requests(names: Any, options: Any) -> providers.Requests:
    with warnings.catch_warnings(action="ignore"):
        return dict(zip(*check_and_normalize_provider_args(names, options, []), strict=True))


@contextmanager
def _without_warnings(settings: Any) -> Iterator[None]:
    """Our one line says what they would. The session copies the settings as it starts."""
    with _lock, warnings.catch_warnings(action="ignore"):
        level = settings.log_severity_level
        if level in (_LOG_DEFAULT, _LOG_WARNINGS):
            settings.log_severity_level = _LOG_ERRORS
        try:
            yield
        finally:
            settings.log_severity_level = level


def _record_assignment(settings: Any) -> bool:
    try:
        return bool(settings.get_session_config_entry(_RECORD_KEY) == "1")
    except RuntimeError:
        settings.add_session_config_entry(_RECORD_KEY, "1")
        return True


def _count_nodes(session: Any) -> str:
    parts = [
        (part.ep_name, len(part.get_nodes()))
        for part in session.get_provider_graph_assignment_info()
    ]
    left = sum(count for name, count in parts if name == providers.CPU)
    return f", with {left} of {sum(count for _, count in parts)} nodes left to the CPU"


def _report_as_asked(session: Any, requests: providers.Requests) -> None:
    session._provider_options = providers.as_reported(requests)
    session._providers = list(session._provider_options)


def _open_on_brolly(session: Any, requests: providers.Requests, optimizers: Any) -> None:
    options = {"quiet": "1"} | providers.translate(requests)
    # A program that names brolly means our own numbering of devices.
    is_named = "device_id" in requests.get(get_ep_name(), ())
    find = device_with_id if is_named else target.find
    device = find(options.pop("device_id", 0))
    settings = session._sess_options = session._sess_options or ort.SessionOptions()
    with _without_warnings(settings):
        is_counted = _record_assignment(settings)
        names = providers_for(device, options, settings)
        # That was our choice, which does not exempt the next session with these settings.
        _already_ours.discard(settings)
        _create(session, names, None, optimizers)

    facts = device.ep_metadata
    count = _count_nodes(session) if is_counted else ""
    place = f"{facts['name']} ({facts['backend']}:{facts['device_id']})"
    say(f"{_label(session)} runs on {place}{count}")
    if facts["backend"] == "cpu":
        return
    _on_gpu.add(session)
    if requests:
        _report_as_asked(session, requests)


def _open_without_brolly(
    session: Any, requests: providers.Requests, optimizers: Any, reason: object
) -> None:
    usable = set(_available()) - {get_ep_name()}
    kept = [(name, dict(options)) for name, options in requests.items() if name in usable]
    session._sess_options = session._sess_options_initial
    with warnings.catch_warnings(action="ignore"):
        _create(session, kept or [(providers.CPU, {})], None, optimizers)
    say(f"{_label(session)} runs without brolly: {reason}")


def create(
    session: Any, names: Any, provider_options: Any = None, disabled_optimizers: Any = None
) -> None:
    """In place of InferenceSession's _create_inference_session."""
    settings = session._sess_options
    if settings is not None and settings in _already_ours and not names:
        _create(session, names, provider_options, disabled_optimizers)
        return
    requests = _read_requests(names, provider_options)
    if settings is not None and settings.optimized_model_filepath:
        _open_without_brolly(session, {}, disabled_optimizers, "it saves an optimised model")
        _report_as_asked(session, requests)
        return
    try:
        _open_on_brolly(session, requests, disabled_optimizers)
        return
    except Exception as error:
        if target.is_strict() or requests.get(get_ep_name()):
            raise
        reason = str(error).rpartition("brolly: ")[2]
    # If the model itself is at fault, this raises the error that the program expects.
    _open_without_brolly(session, requests, disabled_optimizers, reason)


class _Reopener:
    """Stands for a session on the GPU in a forked child, which can no longer reach that."""

    def __init__(self, session: Any) -> None:
        self._session = session

    def __getattr__(self, name: str) -> Any:
        with _lock:
            if self._session._sess is self:
                reason = "this process was forked from one that used the GPU; spawn it instead"
                _open_without_brolly(self._session, {}, None, reason)
        return getattr(self._session._sess, name)


def after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    for session in [] if target.is_strict() else list(_on_gpu):
        # Destroying it would wait for threads that only the parent has.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session._sess))
        session._sess = _Reopener(session)
    _on_gpu.clear()
