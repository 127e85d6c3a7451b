"""Checks of one device, small enough for an emulator and free of timing assumptions."""

import functools

from . import decoders, general, primitives, runtime
from .check import TOLERANCES, Check
from .model import compare


def all_checks() -> dict[str, Check]:
    """Checks by name, from the lowest layer up. Dots divide a name into groups."""
    builds = primitives.BUILDS | general.BUILDS
    models = {
        # ONNX Runtime defines paged attention for 16 bits alone.
        name: functools.partial(compare, build, ["float16"] if "paged" in name else TOLERANCES)
        for name, build in builds.items()
    }
    return {**runtime.CHECKS, **models, **decoders.CHECKS}
