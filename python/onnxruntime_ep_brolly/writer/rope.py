"""Rotary position frequencies, and the ways in which a config.json scales them."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..config_files import Settings

_KINDS = ("default", "linear", "dynamic", "llama3", "yarn")


@dataclass(frozen=True)
class Rope:
    theta: float = 10000.0
    # Positions are divided by this.
    factor: float = 1.0
    # Llama 3 applies `factor` in full only to waves longer than the second of these lengths, and
    # not at all to those shorter than the first.
    wavelengths: tuple[float, float] | None = None
    # The share of a head's channels that rotate.
    share: float = 1.0
    # YaRN blends `factor` in between these two pairs of channels.
    ramp: tuple[float, float] | None = None
    # Multiplies the cosines and sines.
    amplitude: float = 1.0
    # LongRoPE divides the frequency of each pair by a number of its own.
    divisors: tuple[float, ...] | None = None

    def frequencies(self, head_size: int) -> NDArray[np.float32]:
        width = int(head_size * self.share)
        plain = self.theta ** (-np.arange(0, width, 2) / width) / np.array(self.divisors or 1)
        kept = np.zeros_like(plain)
        if self.wavelengths:
            short, long = self.wavelengths
            kept = np.clip((plain / (2 * np.pi) - 1 / long) / (1 / short - 1 / long), 0, 1)
        if self.ramp:
            first, last = self.ramp
            kept = 1 - np.clip((np.arange(len(plain)) - first) / (last - first or 1e-3), 0, 1)
        return np.asarray(plain * (kept + (1 - kept) / self.factor), np.float32)

    def tables(self, head_size: int, positions: range) -> list[NDArray[np.float32]]:
        """The cosines and the sines, with a row for each position."""
        rows = np.arange(positions.start, positions.stop, dtype=np.float32)
        angles = np.outer(rows, self.frequencies(head_size))
        return [np.float32(self.amplitude) * wave(angles) for wave in (np.cos, np.sin)]


def _yarn(scaling: Settings, theta: float, factor: float, trained: int, width: int) -> Rope:
    def setting(key: str) -> float:
        return scaling.number(key, 0, limit=1e6, least=0)

    def pair_that_turns(turns: float) -> float:
        return width * math.log(trained / (turns * 2 * math.pi)) / (2 * math.log(theta))

    def gain(strength: float) -> float:
        return 1 + 0.1 * strength * math.log(factor)

    first = pair_that_turns(max(setting("beta_fast") or 32, 1e-30))
    last = pair_that_turns(max(setting("beta_slow") or 1, 1e-30))
    if scaling.flag("truncate", default=True):
        first, last = math.floor(first), math.ceil(last)
    above, below = setting("mscale"), setting("mscale_all_dim")
    amplitude = gain(above) / gain(below) if above and below else gain(1)
    return Rope(
        theta,
        factor,
        ramp=(max(first, 0), min(last, width - 1)),
        amplitude=scaling.number("attention_factor", amplitude, limit=1000),
    )


def rope_section(config: Settings) -> Settings:
    # transformers 5 writes rope_parameters, but a rope_scaling beside it replaces it whole.
    scaling = config.section("rope_scaling") or config.section("rope_parameters")
    for key in ("full_attention", "sliding_attention"):
        if key in scaling:
            raise scaling.error(f"cannot convert a model with a rotary embedding for {key} alone")
    return scaling


def _theta(config: Settings, scaling: Settings) -> float:
    key = "rope_theta"
    return (scaling if key in scaling else config).number(key, 10000.0, least=1.001)


def _share(config: Settings, scaling: Settings, head_size: int) -> float:
    key = "partial_rotary_factor"
    share = (scaling if key in scaling else config).number(key, 1, limit=1)
    if (width := int(head_size * share)) % 2 or not width:
        raise config.error(f"{key} leaves {width} channels, which cannot rotate in pairs")
    return share


def _scaled(config: Settings, scaling: Settings, kind: str, width: int) -> tuple[Rope, int]:
    theta, length = _theta(config, scaling), config.count("max_position_embeddings")
    # `dynamic` scales only past max_position_embeddings, where the context ends.
    if kind in ("default", "dynamic"):
        return Rope(theta), length
    if kind == "linear":
        return Rope(theta, scaling.number("factor", least=1)), length
    key = "original_max_position_embeddings"
    trained = (config if key in config else scaling).count(key, length)
    if kind == "yarn":
        factor = scaling.number("factor", length / trained, least=1)
        return _yarn(scaling, theta, factor, trained, width), max(length, int(trained * factor))
    low, high = scaling.number("low_freq_factor"), scaling.number("high_freq_factor")
    if low >= high:
        raise scaling.error("low_freq_factor must be below high_freq_factor")
    return Rope(theta, scaling.number("factor", least=1), (trained / high, trained / low)), length


def read_rope(
    config: Settings, scaling: Settings, head_size: int, *, is_partial: bool = False
) -> tuple[Rope, int]:
    """The frequencies, and the length of the context that they serve.

    `is_partial` is for the families that can rotate a part of each head.
    """
    kind = scaling.text("rope_type", scaling.text("type", "default"))
    if kind not in _KINDS:
        raise scaling.error(f"rope type {kind!r} is not one of {', '.join(_KINDS)}")
    # In the others transformers reads a partial_rotary_factor only along with some scaling, and
    # then fails.
    share = _share(config, scaling, head_size) if is_partial or kind != "default" else 1.0
    if share != 1 and not is_partial:
        raise config.error(f"partial_rotary_factor does not go with rope type {kind!r}")
    rope, length = _scaled(config, scaling, kind, int(head_size * share))
    return dataclasses.replace(rope, share=share), length


def read_long_ropes(config: Settings, scaling: Settings, head_size: int) -> list[Rope]:
    """LongRoPE's frequencies for sequences up to the trained length, and for longer ones."""
    share = _share(config, scaling, head_size)
    pairs = int(head_size * share) // 2
    trained = config.count("original_max_position_embeddings", least=2)
    factor = scaling.number("factor", config.count("max_position_embeddings") / trained)
    usual = math.sqrt(1 + math.log(max(factor, 1), trained))
    amplitude = scaling.number("attention_factor", usual, limit=1000)
    plain, ropes = Rope(_theta(config, scaling), share=share, amplitude=amplitude), []
    for key in ("short_factor", "long_factor"):
        divisors = tuple(entry.number(key, least=1e-6) for entry in scaling.each(key))
        if len(divisors) != pairs:
            raise scaling.error(f"{key} has {len(divisors)} entries for {pairs} pairs of channels")
        ropes.append(dataclasses.replace(plain, divisors=divisors))
    return ropes
