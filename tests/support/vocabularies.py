"""Tiny tokenizers of the two common kinds, written over a checkpoint's own."""

import itertools
import json

WORDS = ["the", "park", "to", "12"]
FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
# It holds either vocabulary.
VOCAB_SIZE = 384


def save(folder, name, value):
    (folder / name).write_text(json.dumps(value, indent=1))


def _grow(symbols, words):
    """The vocabulary and merges that spell each word from the left."""
    merges = [(word[:end], word[end]) for word in words for end in range(1, len(word))]
    merges = list(dict.fromkeys(merges))
    pieces = dict.fromkeys([*symbols, *map("".join, merges)])
    return {piece: index for index, piece in enumerate(pieces)}, merges


def byte_symbols():
    """GPT-2's printable stand-in for each byte."""
    plain = {*range(33, 127), *range(161, 173), *range(174, 256)}
    spare = itertools.count(256)
    return [chr(byte if byte in plain else next(spare)) for byte in range(256)]


def write_vocabulary(folder, **config):
    """vocab.json and merges.txt, in which each byte's id is its value."""
    vocabulary, merges = _grow(byte_symbols(), [*(f"Ġ{word}" for word in WORDS), *WORDS])
    vocabulary["<|endoftext|>"] = len(vocabulary)
    (folder / "tokenizer.json").unlink(missing_ok=True)
    save(folder, "vocab.json", vocabulary)
    lines = ["#version: 0.2", *map(" ".join, merges), ""]
    (folder / "merges.txt").write_text("\n".join(lines), encoding="utf-8")
    save(folder, "tokenizer_config.json", {"tokenizer_class": "GPT2Tokenizer"} | config)
    return vocabulary


def write_sentencepiece(folder, **config):
    """A tokenizer.json like Llama 2's, which spells unknown characters as byte tokens."""
    special = ["<unk>", "<s>", "</s>"]
    symbols = [*special, *(f"<0x{byte:02X}>" for byte in range(256))]
    symbols += "▁Sabcdefghijklmnopqrstuvwxyz12"
    vocabulary, merges = _grow(symbols, [f"▁{word}" for word in WORDS])
    first, text = {"SpecialToken": {"id": "<s>", "type_id": 0}}, {"type_id": 0}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": index, "content": word, "special": True, **FLAGS}
            for index, word in enumerate(special)
        ],
        "normalizer": {
            "type": "Sequence",
            "normalizers": [
                {"type": "Prepend", "prepend": "▁"},
                {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
            ],
        },
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [first, {"Sequence": {"id": "A", **text}}],
            "pair": [first, *({"Sequence": {"id": name, **text}} for name in "AB")],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        },
        "decoder": {
            "type": "Sequence",
            "decoders": [
                {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
                {"type": "ByteFallback"},
                {"type": "Fuse"},
                {"type": "Strip", "content": " ", "start": 1, "stop": 0},
            ],
        },
        "model": {
            "type": "BPE",
            "unk_token": "<unk>",
            "fuse_unk": True,
            "byte_fallback": True,
            "vocab": vocabulary,
            "merges": merges,
        },
    }
    save(folder, "tokenizer.json", tokenizer)
    save(folder, "tokenizer_config.json", {"tokenizer_class": "LlamaTokenizer"} | config)
    return vocabulary


def dictate(folder, tokens, end):
    """Makes the model answer with those tokens, whatever it is asked."""
    said = [*tokens, end]
    biases = [[said[: index + 1], 100.0 * (index + 1)] for index in range(len(said))]
    save(folder, "generation_config.json", {"sequence_bias": biases, "eos_token_id": end})
