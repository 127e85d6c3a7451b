"""Checks of one device, small enough for an emulator and free of timing assumptions."""

from . import decoders, primitives, runtime
from .check import Check


def all_checks() -> dict[str, Check]:
    """Checks by name, from the lowest layer up. Dots divide a name into groups."""
    return {**runtime.CHECKS, **primitives.CHECKS, **decoders.CHECKS}
