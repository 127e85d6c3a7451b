"""An encoder with its tokenizer and pooling: text in, unit vectors out."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import tensors
from .config_files import Settings, read_text
from .device import Device
from .errors import BrollyError
from .model_facts import find_beside
from .tokenizer import Tokenizer

_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
_POOLED_OUTPUT = "sentence_embedding"
_TOKEN_OUTPUTS = ("last_hidden_state", "token_embeddings")
_POOLING_FLAGS = {"mean_tokens": "mean", "cls_token": "cls", "lasttoken": "last"}
_POOLING_MODES = {"mean": "mean", "cls": "cls", "lasttoken": "last"}
_BATCH_TOKENS = 8192


def _check_modules(model: Path) -> None:
    """sentence-transformers may put further layers after the encoder, which the graph lacks."""
    path = find_beside(model, "modules.json")
    try:
        modules = json.loads(read_text(path)) if path.exists() else []
        kinds = [module["type"].rpartition(".")[2] for module in modules]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise BrollyError(f"{path} is not a list of modules with their types") from error
    for kind in kinds:
        if kind not in ("Transformer", "Pooling", "Normalize"):
            raise BrollyError(
                f"{path} has a {kind} module; export the model with a {_POOLED_OUTPUT} output"
            )


def _read_pooling(config: Settings) -> str | None:
    prefix = "pooling_mode_"
    flags = [
        key.removeprefix(prefix) for key in config if key.startswith(prefix) and config.flag(key)
    ]
    if "pooling_mode" in config:
        flags, known = [config.text("pooling_mode")], _POOLING_MODES
    else:
        known = _POOLING_FLAGS
    if len(flags) > 1 or not known.keys() >= set(flags):
        raise config.error(f"pooling by {' and '.join(flags)} is not supported")
    return known[flags[0]] if flags else None


class EmbeddingModel:
    """Follows sentence-transformers' files. `pooling` is mean, cls or last, and overrides them."""

    def __init__(
        self, path: Path, device: Device, *, pooling: str | None = None, threads: int = 0
    ) -> None:
        def config(name: str) -> Settings:
            return Settings.read(find_beside(path, name), optional=True)

        self._session = session = device.open(path, threads=threads)
        self._inputs = {argument.name: argument for argument in session.get_inputs()}
        outputs = [argument.name for argument in session.get_outputs()]
        wanted = _TOKEN_OUTPUTS if pooling else (_POOLED_OUTPUT, *_TOKEN_OUTPUTS)
        self._output = next((name for name in wanted if name in outputs), "")
        if not (self._output and set(_INPUTS[:2]) <= set(self._inputs) <= set(_INPUTS)):
            raise BrollyError(
                f"{path} is neither a decoder that brolly can drive, nor an encoder that takes "
                f"input_ids and attention_mask and gives {' or '.join(wanted)}"
            )
        self._tokenizer = Tokenizer(path)
        pooling_config, encoder = (
            config("1_Pooling/config.json"),
            config("sentence_bert_config.json"),
        )
        prompts = config("config_sentence_transformers.json")
        self._prefix = prompts.section("prompts").text(prompts.text("default_prompt_name", ""), "")
        self._is_lowered = encoder.flag("do_lower_case")
        if self._output != _POOLED_OUTPUT:
            _check_modules(path)
            if self._prefix and not pooling_config.flag("include_prompt", default=True):
                raise pooling_config.error("include_prompt false is not supported")
            pooling = pooling or _read_pooling(pooling_config)
        self.guesses_pooling = not pooling and self._output != _POOLED_OUTPUT
        self._pooling = pooling or "mean"
        limits = (
            (encoder, "max_seq_length"),
            (config("tokenizer_config.json"), "model_max_length"),
            (config("config.json"), "max_position_embeddings"),
        )
        # A tokenizer without a limit says so with a huge number.
        lengths = [
            settings.number(key, limit=1e40, least=1) for settings, key in limits if key in settings
        ]
        if "max_seq_length" in encoder:
            del lengths[1:]
        self.max_tokens = int(min([_BATCH_TOKENS, *lengths]))

    def encode(self, text: str) -> list[int]:
        text = (self._prefix + text).strip()
        tokens = self._tokenizer.encode(text.lower() if self._is_lowered else text)
        if not 0 < len(tokens) <= self.max_tokens:
            raise BrollyError(
                f"a text has {len(tokens)} tokens; the model takes 1 to {self.max_tokens}"
            )
        return tokens

    @staticmethod
    def batches(texts: Sequence[Sequence[int]]) -> Iterator[list[int]]:
        """The texts' indices, in groups of like length that are small enough for one run."""
        order = sorted(range(len(texts)), key=lambda index: -len(texts[index]))
        while order:
            count = _BATCH_TOKENS // len(texts[order[0]])
            yield order[:count]
            del order[:count]

    def embed(self, texts: Sequence[Sequence[int]]) -> NDArray[np.float32]:
        lengths = np.array([len(tokens) for tokens in texts])
        positions = np.indices((len(texts), lengths.max()))[1]
        mask, ids = positions < lengths[:, None], np.zeros_like(positions)
        ids[mask] = np.concatenate(texts)
        values: dict[str, Any] = dict(zip(_INPUTS, (ids, mask, 0 * ids, positions), strict=True))
        feeds = {name: values[name].astype(tensors.dtype_of(a)) for name, a in self._inputs.items()}
        vectors = tensors.run_session(self._session, feeds, [self._output])[self._output]
        if self._output != _POOLED_OUTPUT and self._pooling == "mean":
            vectors = vectors.sum(axis=1, dtype=np.float32, where=mask[..., None])
        elif self._output != _POOLED_OUTPUT:
            vectors = vectors[np.arange(len(texts)), lengths - 1 if self._pooling == "last" else 0]
        vectors = vectors.astype(np.float32)
        if not np.isfinite(vectors).all():
            raise BrollyError(
                "the model's vectors are not finite; if it runs in fp16, try it in fp32"
            )
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        return np.asarray(vectors / np.maximum(norms, 1e-12), np.float32)
