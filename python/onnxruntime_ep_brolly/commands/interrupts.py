"""Ctrl-C as KeyboardInterrupt, but never inside an import.

Extension modules do not expect one while they start: they turn it into another error, or crash.
"""

import _thread
import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_RETRY_SECONDS = 0.02


def _on_interrupt(_: int, frame: FrameType | None) -> None:
    files = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
    if "<frozen importlib._bootstrap>" not in files:
        raise KeyboardInterrupt
    retry = threading.Timer(_RETRY_SECONDS, _thread.interrupt_main)
    retry.daemon = True
    retry.start()


@contextmanager
def held_during_imports() -> Iterator[None]:
    # A shell starts a background job with the signal ignored, and it must stay so.
    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not is_default or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, _on_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
