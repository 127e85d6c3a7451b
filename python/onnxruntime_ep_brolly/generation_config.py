"""How tokens are chosen and when an answer ends: a model's defaults, and a caller's wishes."""

import dataclasses
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from .config_files import Settings

DEFAULT_MAX_TOKENS = 1024
_LARGEST_BIAS = 1e30
# Fields that would change the answer and are not implemented, with the values that change nothing.
_UNSUPPORTED: dict[str, tuple[object, ...]] = {
    "num_beams": (1,),
    "num_return_sequences": (1,),
    "guidance_scale": (1,),
    "encoder_repetition_penalty": (1,),
    "encoder_no_repeat_ngram_size": (0,),
    "token_healing": (False,),
    "force_bos_token_to_be_generated": (False,),
    "constraints": (),
    "dola_layers": (),
    "exponential_decay_length_penalty": (),
    "force_words_ids": (),
    "forced_bos_token_id": (),
    "forced_eos_token_id": (),
    "max_time": (),
    "watermarking_config": (),
}
_UNSUPPORTED_IF_SAMPLING = {
    "typical_p": (1,),
    "epsilon_cutoff": (0,),
    "eta_cutoff": (0,),
    "top_h": (),
}
_UNSUPPORTED_IF_GREEDY = {"penalty_alpha": (0,)}
_SAMPLING_WISHES = ("temperature", "top_k", "top_p", "min_p")

# A bias for the last of some tokens, where the others come just before it.
Bias = tuple[tuple[int, ...], float]


@dataclass(frozen=True, kw_only=True)
class GenerationSettings:
    # 0 is greedy.
    temperature: float = 0
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0
    seed: int | None = None
    # Over the prompt and the answer, as in transformers.
    repetition_penalty: float = 1
    no_repeat_ngram_size: int = 0
    # Over the answer alone, as in OpenAI's API.
    presence_penalty: float = 0
    frequency_penalty: float = 0
    biases: tuple[Bias, ...] = ()
    begin_suppress_tokens: tuple[int, ...] = ()
    end_tokens: frozenset[int] = frozenset()
    # The answer ends before one of `stop`, or with the token that completes one of `stop_strings`.
    stop: tuple[str, ...] = ()
    stop_strings: tuple[str, ...] = ()
    # Tokens count the answer; lengths count the prompt too.
    min_tokens: int = 0
    min_length: int = 0
    max_tokens: int | None = None
    max_length: int | None = None


def _tokens(config: Settings, key: str, vocab_size: int) -> tuple[int, ...]:
    tokens = config.token_ids(key)
    if not tokens or not all(0 <= token < vocab_size for token in tokens):
        raise config.error(f"{key} must hold token ids from 0 to {vocab_size - 1}")
    return tuple(tokens)


def _texts(config: Settings, key: str) -> tuple[str, ...]:
    is_single = isinstance(config.unchecked(key), str)
    texts = tuple(entry.text(key) for entry in ([config] if is_single else config.each(key)))
    if not all(texts):
        raise config.error(f"{key} must not hold an empty string")
    return texts


def _sequence_biases(config: Settings, vocab_size: int) -> list[Bias]:
    key, biases = "sequence_bias", {}
    for entry in config.each(key):
        if len(pair := entry.each(key)) != 2:
            raise config.error(f"{key} must hold pairs of token ids and a bias")
        is_ban = pair[1].unchecked(key) == -math.inf
        bias = (
            -math.inf if is_ban else pair[1].number(key, None, _LARGEST_BIAS, least=-_LARGEST_BIAS)
        )
        biases[_tokens(pair[0], key, vocab_size)] = bias
    return list(biases.items())


class GenerationConfig:
    """Reads a generation config as transformers does. `end_tokens` serve if it names none."""

    def __init__(self, config: Settings, vocab_size: int, end_tokens: Collection[int]) -> None:
        self._config = config
        self._vocab_size = vocab_size
        self._refuse(_UNSUPPORTED)
        if config.unchecked("cache_implementation") == "quantized":
            self._refuse({"cache_implementation": ()})

        def in_vocabulary(key: str) -> tuple[int, ...]:
            return tuple(token for token in config.token_ids(key) if 0 <= token < vocab_size)

        ends = in_vocabulary("eos_token_id") or [t for t in end_tokens if 0 <= t < vocab_size]
        words = [_tokens(e, "bad_words_ids", vocab_size) for e in config.each("bad_words_ids")]
        banned = [word for word in words if len(word) > 1 or word[0] not in ends]
        banned += [(token,) for token in in_vocabulary("suppress_tokens")]
        max_tokens, max_length = (
            config.count(key, limit=1 << 62) if key in config else None
            for key in ("max_new_tokens", "max_length")
        )
        self._defaults = GenerationSettings(
            temperature=config.number("temperature", 1, 100, least=0),
            # Configs written for vLLM turn it off with -1.
            top_k=max(config.count("top_k", 50, least=-1), 0),
            top_p=config.number("top_p", 1, 1, least=0),
            min_p=config.number("min_p", 0, 1, least=0),
            repetition_penalty=config.number("repetition_penalty", 1, 100, least=0.01),
            no_repeat_ngram_size=config.count("no_repeat_ngram_size", 0, least=0),
            biases=(*_sequence_biases(config, vocab_size), *((w, -math.inf) for w in banned)),
            begin_suppress_tokens=in_vocabulary("begin_suppress_tokens"),
            end_tokens=frozenset(ends),
            stop_strings=_texts(config, "stop_strings"),
            min_tokens=config.count("min_new_tokens", 0, least=0),
            min_length=0 if "min_new_tokens" in config else config.count("min_length", 0, least=0),
            max_tokens=max_tokens,
            max_length=None if max_tokens else max_length,
        )

    def _refuse(self, fields: dict[str, Any]) -> None:
        for key, harmless in fields.items():
            if key in self._config and self._config.unchecked(key) not in harmless:
                raise self._config.error(f"{key} is not supported; remove it to go on without it")

    def _read_wishes(self, wishes: Settings) -> dict[str, Any]:
        readers: dict[str, Callable[[str], object]] = {
            "temperature": lambda key: wishes.number(key, None, 100, least=0),
            "top_k": lambda key: max(wishes.count(key, least=-1), 0),
            "top_p": lambda key: wishes.number(key, None, 1, least=0),
            "min_p": lambda key: wishes.number(key, None, 1, least=0),
            "seed": wishes.integer,
            "repetition_penalty": lambda key: wishes.number(key, None, 100, least=0.01),
            "presence_penalty": lambda key: wishes.number(key, None, 2, least=-2),
            "frequency_penalty": lambda key: wishes.number(key, None, 2, least=-2),
            "stop": lambda key: _texts(wishes, key),
            "min_tokens": lambda key: wishes.count(key, least=0),
            "max_tokens": wishes.count,
            "logit_bias": lambda key: self._logit_biases(wishes.section(key)),
        }
        if unknown := [key for key in wishes if key not in readers]:
            raise wishes.error(f"there is no {unknown[0]}; there are {', '.join(readers)}")
        return {key: readers[key](key) for key in wishes}

    def _logit_biases(self, biases: Settings) -> tuple[Bias, ...]:
        for key in biases:
            if not (str(key).isdecimal() and len(str(key)) < 10 and int(key) < self._vocab_size):
                raise biases.error(f"{key!r:.60} is not a token id below {self._vocab_size}")
        return tuple(((int(key),), biases.number(key, None, 100, least=-100)) for key in biases)

    def settings(self, **wishes: Any) -> GenerationSettings:
        """A wish that is None is left to the model. A wish about sampling turns sampling on."""
        changes = self._read_wishes(Settings(wishes, "the settings"))
        changes["biases"] = self._defaults.biases + changes.pop("logit_bias", ())
        if not (self._config.flag("do_sample") or any(key in changes for key in _SAMPLING_WISHES)):
            changes["temperature"] = 0
        if "max_tokens" in changes:
            changes["max_length"] = None
        settings = dataclasses.replace(self._defaults, **changes)
        self._refuse(_UNSUPPORTED_IF_SAMPLING if settings.temperature else _UNSUPPORTED_IF_GREEDY)
        return settings
