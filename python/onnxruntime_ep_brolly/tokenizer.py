"""A model's tokenizer, put together from its files as transformers does it."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tokenizers

from .config_files import Settings, read_json, read_optional_json, read_text
from .errors import BrollyError
from .model_facts import ModelFacts, find_beside

_Json = dict[str, Any]

_END_OF_TEXT = "<|endoftext|>"
# The special tokens that each of transformers' classes has unless its config says otherwise.
_CLASS_TOKENS = {
    "GPT2Tokenizer": dict.fromkeys(("bos_token", "eos_token", "unk_token"), _END_OF_TEXT),
    "LlamaTokenizer": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "Qwen2Tokenizer": dict.fromkeys(("eos_token", "pad_token", "unk_token"), _END_OF_TEXT),
}
_FAMILY_CLASSES = {
    "gpt2": "GPT2Tokenizer",
    **dict.fromkeys(("qwen2", "qwen3", "qwen3_moe"), "Qwen2Tokenizer"),
}
_QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
# clean_up_tokenization_spaces takes the spaces out of these.
_SPACED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
_BYTE_TOKEN = re.compile(r"<0x[0-9A-Fa-f]{2}>")


def _content(token: object) -> str | None:
    token = token.get("content") if isinstance(token, dict) else token
    return token if isinstance(token, str) and token else None


def _read_config(model: Path) -> tuple[_Json, Settings]:
    path = find_beside(model, "tokenizer_config.json")
    config = read_optional_json(path)
    older = read_optional_json(find_beside(model, "special_tokens_map.json"))
    values = older | config if "added_tokens_decoder" in config else config | older
    return values, Settings(values, str(path))


def _byte_level(*, add_prefix_space: bool, use_regex: bool) -> _Json:
    settings = {"add_prefix_space": add_prefix_space, "use_regex": use_regex}
    return {"type": "ByteLevel", "trim_offsets": True, **settings}


def _from_vocabulary(vocabulary: Path, kind: str, config: Settings) -> _Json:
    """The tokenizer.json that a vocab.json and its merges.txt stand for."""
    if kind not in ("GPT2Tokenizer", "Qwen2Tokenizer"):
        raise config.error(
            f"without a tokenizer.json, tokenizer_class must be GPT2Tokenizer or Qwen2Tokenizer, "
            f"not {kind!r:.60}"
        )
    path, merges = vocabulary.with_name("merges.txt"), []
    if not (text := read_text(path)):
        raise BrollyError(f"{path} is empty; copy it from the model's repository")
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.startswith("#version"):
            merges.append([part for part in line.split(" ") if part])
            if len(merges[-1]) != 2:
                raise BrollyError(f"line {number} of {path} is not two tokens")
    is_qwen = kind == "Qwen2Tokenizer"
    splitter = _byte_level(add_prefix_space=False, use_regex=not is_qwen)
    if is_qwen:
        words = {"pattern": {"Regex": _QWEN_WORDS}, "behavior": "Isolated", "invert": False}
        splitter = {"type": "Sequence", "pretokenizers": [{"type": "Split", **words}, splitter]}
    return {
        "version": "1.0",
        "normalizer": {"type": "NFC"} if is_qwen else None,
        "pre_tokenizer": splitter,
        "decoder": _byte_level(add_prefix_space=True, use_regex=True),
        "model": {"type": "BPE", "vocab": read_json(vocabulary), "merges": merges},
    }


def _splitters(description: _Json) -> list[_Json]:
    splitter = description.get("pre_tokenizer") or {}
    return list(splitter.get("pretokenizers", [splitter]))


def _apply_spacing(description: _Json, kind: str, family: str, config: Settings) -> None:
    """Some of transformers' classes take from the config whether text gets a leading space."""
    byte_levels = [part for part in _splitters(description) if part.get("type") == "ByteLevel"]
    if kind in ("GPT2Tokenizer", "Qwen2Tokenizer"):
        for part in byte_levels:
            part["add_prefix_space"] = config.flag("add_prefix_space")
    elif (kind, family) == ("LlamaTokenizer", "llama") and not byte_levels:
        has_space = config.flag("add_prefix_space", default=True)
        scheme = ("always" if config.flag("legacy") else "first") if has_space else "never"
        metaspace = {"replacement": "▁", "prepend_scheme": scheme, "split": False}
        steps: list[_Json] = [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}]
        steps += [{"type": "ByteFallback"}, {"type": "Fuse"}]
        steps += [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] if has_space else []
        description["normalizer"] = None
        description["pre_tokenizer"] = {"type": "Metaspace", **metaspace}
        description["decoder"] = {"type": "Sequence", "decoders": steps}
    if config.flag("fix_mistral_regex") and r"\p{Lu}" not in str(_splitters(description)):
        raise config.error("fix_mistral_regex is not supported; save the tokenizer again with it")


def _declared_tokens(model: Path, config: Settings, special: set[str]) -> Iterator[_Json]:
    """The added tokens of the files other than tokenizer.json, in the order of their ids."""
    if "added_tokens_decoder" in config:
        declared = config.section("added_tokens_decoder")
        for key in sorted(declared, key=int):
            yield {"id": int(key), **declared.unchecked(key)}
    else:
        ids = read_optional_json(find_beside(model, "added_tokens.json"))
        for content in sorted(ids, key=ids.__getitem__):
            yield {"id": ids[content], "content": content, "special": content in special}


def _add_tokens(description: _Json, tokens: Sequence[_Json]) -> None:
    added = {token["content"]: token for token in description.get("added_tokens") or []}
    vocabulary = description["model"]["vocab"]
    if isinstance(vocabulary, list):
        vocabulary = {piece: index for index, (piece, _) in enumerate(vocabulary)}
    next_id = max([len(vocabulary) - 1, *(token["id"] for token in added.values())]) + 1
    for token in tokens:
        if (content := token["content"]) not in added:
            flags = dict.fromkeys(_TOKEN_FLAGS, False) | {"normalized": not token.get("special")}
            flags |= {flag: token[flag] for flag in _TOKEN_FLAGS if flag in token}
            added[content] = {"id": vocabulary.get(content, next_id), "content": content, **flags}
            next_id += content not in vocabulary
    description["added_tokens"] = sorted(added.values(), key=lambda token: token["id"])


class Tokenizer:
    def __init__(self, model: Path) -> None:
        values, config = _read_config(model)
        family = ModelFacts(model).family()
        kind = config.text("tokenizer_class", _FAMILY_CLASSES.get(family, "")).removesuffix("Fast")
        extra = values.get("extra_special_tokens") or values.get("additional_special_tokens")
        named = _CLASS_TOKENS.get(kind, {}) | values | (extra if isinstance(extra, dict) else {})
        # By names such as eos_token, which chat templates use.
        self.special_tokens: dict[str, str] = {
            name: content
            for name, token in named.items()
            if name.endswith("_token") and (content := _content(token))
        }
        listed = [*self.special_tokens.values(), *(extra if isinstance(extra, list) else [])]
        special = [content for token in listed if (content := _content(token))]

        path = find_beside(model, "tokenizer.json")
        vocabulary = find_beside(model, "vocab.json")
        self._around: tuple[list[int], list[int]] = [], []
        if is_whole := path.exists():
            description = read_json(path)
        # Qwen3.5 names the class of Qwen2, but splits words in its own way.
        elif vocabulary.exists() and not family.startswith("qwen3_5"):
            description, path = _from_vocabulary(vocabulary, kind, config), vocabulary
        elif find_beside(model, "tokenizer.model").exists():
            raise BrollyError(
                f"{path} is missing, and brolly does not read tokenizer.model; "
                "load and save the tokenizer with transformers"
            )
        else:
            raise BrollyError(f"{path} is missing; copy it from the model's repository")
        try:
            _apply_spacing(description, kind, family, config)
            tokens = list(_declared_tokens(model, config, set(special)))
            _add_tokens(description, tokens + [{"content": c, "special": True} for c in special])
            # A file may ask for cutting or padding, which transformers does only on request.
            self.json = json.dumps(description | {"truncation": None, "padding": None})
            self._load(config.flag("split_special_tokens"))
        except BrollyError:
            raise
        except Exception as error:  # The library raises the base class.
            raise BrollyError(f"{path} is not a valid tokenizer: {error}") from error
        if not is_whole:
            before, after = (
                self.named_ids(f"{end}_token") if config.flag(f"add_{end}_token") else []
                for end in ("bos", "eos")
            )
            self._around = before, after
        is_bpe = "merges" in description["model"]
        self._cleans_up = config.flag("clean_up_tokenization_spaces") and not is_bpe

    def _load(self, splits_special: bool) -> None:
        tokenizer: Any = tokenizers.Tokenizer.from_str(self.json)
        # tokenizers 1.0 encodes only once compiled, and takes this setting with each text.
        if hasattr(tokenizer, "compile"):
            self._tokenizer = tokenizer.compile()
            self._options = {"encode_special_tokens": splits_special}
        else:
            tokenizer.encode_special_tokens = splits_special
            self._tokenizer, self._options = tokenizer, {}

    def named_ids(self, name: str) -> list[int]:
        """The id of the special token of that name, such as eos_token, if there is one."""
        token = self._tokenizer.token_to_id(self.special_tokens.get(name, ""))
        return [] if token is None else [token]

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise BrollyError("the text holds half of a surrogate pair") from error
        # Unlike `encode`, this lets other threads run meanwhile.
        (encoding,) = self._tokenizer.encode_batch(
            [text], add_special_tokens=add_special_tokens, **self._options
        )
        before, after = self._around if add_special_tokens else ([], [])
        return [*before, *encoding.ids, *after]

    def decode(self, tokens: Sequence[int], *, keep_special: bool = False) -> str:
        text: str = self._tokenizer.decode(tokens, skip_special_tokens=not keep_special)
        for spaced in _SPACED if self._cleans_up else ():
            text = text.replace(spaced, spaced.strip())
        return text

    def may_change(self, text: str, last_token: int, *, keep_special: bool) -> bool:
        """Whether later tokens could change the end of `text`, which ends with that token."""
        # One stray byte spoils a whole run of byte tokens, and a skipped token ends no run.
        if text.endswith("\ufffd") or not self.decode([last_token], keep_special=keep_special):
            return True
        if self._cleans_up and any(text.endswith(s[:n]) for s in _SPACED for n in range(1, len(s))):
            return True
        return bool(_BYTE_TOKEN.fullmatch(self._tokenizer.id_to_token(last_token) or ""))


class TextStream:
    """Decodes tokens as they come, into pieces that add up to what decoding them at once gives."""

    def __init__(
        self, tokenizer: Tokenizer, after: Sequence[int] = (), *, keep_special: bool = False
    ) -> None:
        self._tokenizer = tokenizer
        self._keep_special = keep_special
        # A token's text depends on what it follows, so the last piece is decoded again each time.
        self._shown = list(after)
        self._waiting: list[int] = []

    def _decode(self, tokens: Sequence[int]) -> str:
        return self._tokenizer.decode(tokens, keep_special=self._keep_special)

    def add(self, tokens: Sequence[int], *, is_last: bool = False) -> str:
        """The text that is now certain."""
        self._waiting += tokens
        if not self._waiting:
            return ""
        before, text = self._decode(self._shown), self._decode(self._shown + self._waiting)
        last, keep_special = self._waiting[-1], self._keep_special
        if not is_last and self._tokenizer.may_change(text, last, keep_special=keep_special):
            return ""
        self._shown, self._waiting = self._waiting, []
        # A stray byte can spoil the prompt's last character, but that has been shown.
        return text[len(before) :] if text.startswith(before) else self._decode(self._shown)
