"""Templates, tokenizer files and the decoding of answers."""

import json
import random

import pytest

from onnxruntime_ep_brolly import BrollyError
from onnxruntime_ep_brolly.chat_format import ChatFormat
from onnxruntime_ep_brolly.tokenizer import TextStream, Tokenizer
from support.vocabularies import (
    FLAGS,
    VOCAB_SIZE,
    dictate,
    save,
    write_sentencepiece,
    write_vocabulary,
)

pytestmark = pytest.mark.only_on("cpu")

MESSAGES = [
    {"role": "user", "content": "<é>"},
    {"role": "assistant", "content": "b"},
    {"role": "user", "content": "c"},
]
TEMPLATES = {
    "{% for m in messages %}{% generation %}\n[{{ m.content }}]{%- endgeneration %}{% endfor %}": (
        "[<é>][b][c]"
    ),
    "{{ tools is none }} {{ documents is none }} {{ tools is defined }}": "True True True",
    "{{ messages[0] | tojson(separators=(',', ':')) }}": '{"role":"user","content":"<é>"}',
    "{{ messages[0].content | tojson(true) }}": r'"<\u00e9>"',
    "{{ bos_token }}{{ sep_token }}{{ image_token }}{{ pad_token is defined }}": "<s>ab</s>False",
}
TEXTS = ["to the park", " the  12 park's\n", "e\u0301 é 😀", "<|endoftext|>the<x> <s>to</s> a"]
ADDED = {"added_tokens_decoder": {"274": {"content": "<x>", "special": False, **FLAGS}}}
TOKENIZERS = [
    (write_vocabulary, {}),
    (write_vocabulary, {"add_prefix_space": True, "add_bos_token": True}),
    (write_vocabulary, {"tokenizer_class": "Qwen2Tokenizer", **ADDED}),
    (write_vocabulary, {"additional_special_tokens": ["<x>"], "add_eos_token": True}),
    (write_vocabulary, {"split_special_tokens": True}),
    (write_sentencepiece, {}),
    (write_sentencepiece, {"legacy": True}),
    (write_sentencepiece, {"add_prefix_space": False}),
    (write_sentencepiece, {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<x>"}),
]


@pytest.fixture
def folder(make_checkpoint):
    return make_checkpoint(vocab_size=VOCAB_SIZE).folder


def render(folder, template):
    tokens = {"sep_token": {"__type": "AddedToken", "content": "ab"}, "image_token": "</s>"}
    write_sentencepiece(folder, chat_template=template, **tokens)
    return ChatFormat(folder / "model.onnx").render(MESSAGES)


@pytest.mark.parametrize("template", TEMPLATES)
def test_templates(folder, template):
    assert render(folder, template) == TEMPLATES[template]


@pytest.mark.slow
@pytest.mark.parametrize("template", TEMPLATES)
def test_templates_as_in_transformers(folder, transformers, template):
    assert render(folder, template) == transformers("render", folder, MESSAGES)


def test_a_template_cannot_reach_python(folder):
    with pytest.raises(BrollyError, match="unsafe"):
        render(folder, "{{ messages.__class__.__mro__ }}")


def test_a_vocabulary_and_merges_are_enough(folder):
    def encode(text, **config):
        ids = {i: piece for piece, i in write_vocabulary(folder, **config).items()}
        return [ids.get(token, token) for token in Tokenizer(folder / "model.onnx").encode(text)]

    assert encode("the park12") == ["the", "Ġpark", "12"]
    assert encode("the", add_prefix_space=True, add_bos_token=True) == ["<|endoftext|>", "Ġthe"]
    assert encode("12<x>", tokenizer_class="Qwen2Tokenizer", **ADDED) == ["1", "2", 274]
    assert len(encode("<|endoftext|>", split_special_tokens=True)) > 1
    with pytest.raises(BrollyError, match=r"tokenizer_class .* not 'BartTokenizer'"):
        encode("the", tokenizer_class="BartTokenizer")
    with pytest.raises(BrollyError, match="fix_mistral_regex"):
        encode("the", fix_mistral_regex=True)


def test_the_config_decides_on_leading_spaces(folder):
    def encode(**config):
        pieces = list(write_sentencepiece(folder, **config))
        return "".join(pieces[t] for t in Tokenizer(folder / "model.onnx").encode("to</s>a"))

    assert encode() == "<s>▁to</s>a"
    assert encode(legacy=True) == "<s>▁to</s>▁a"
    assert encode(add_prefix_space=False) == "<s>to</s>a"


def random_answers(tokenizer, size):
    """Whole words and characters, among stray bytes and special tokens."""
    rng = random.Random(0)
    parts = [tokenizer.encode(text) for text in ("é", "😀", " the", " ", "to\n")]
    for _ in range(100):
        choices = (rng.choice([*parts, [rng.randrange(size)], [0xC3], [0xA9]]) for _ in range(6))
        yield [token for part in choices for token in part[rng.random() < 0.3 :]]


def streamed(tokenizer, tokens):
    stream = TextStream(tokenizer)
    return "".join([*(stream.add([token]) for token in tokens), stream.add([], is_last=True)])


@pytest.mark.parametrize("write", [write_vocabulary, write_sentencepiece])
def test_pieces_add_up_to_the_whole(folder, write):
    size = len(write(folder))
    tokenizer = Tokenizer(folder / "model.onnx")
    for tokens in random_answers(tokenizer, size):
        assert streamed(tokenizer, tokens) == tokenizer.decode(tokens), tokens


@pytest.mark.slow
@pytest.mark.parametrize(("write", "config"), TOKENIZERS)
def test_tokens_and_text_as_in_transformers(folder, transformers, write, config):
    size = len(write(folder, **config))
    tokenizer = Tokenizer(folder / "model.onnx")
    assert list(map(tokenizer.encode, TEXTS)) == transformers("encode", folder, TEXTS)
    answers = list(random_answers(tokenizer, size))
    assert [streamed(tokenizer, a) for a in answers] == transformers("decode", folder, answers)


def test_spaces_are_cleaned_up_on_request(folder):
    description = json.loads((folder / "tokenizer.json").read_text())
    description["model"]["vocab"] |= {".": 96, "'": 97}
    save(folder, "tokenizer.json", description)
    save(folder, "tokenizer_config.json", {"clean_up_tokenization_spaces": True})
    assert streamed(Tokenizer(folder / "model.onnx"), [4, 97, 5, 96]) == "w0'w1."


@pytest.mark.parametrize(
    ("prompt", "pieces", "expected"),
    [
        ("She went to the", ["▁park"], " park"),
        ("She went to the", ["<0xC3>", "<0xA9>", "▁to", "<0xC3>"], "é to\ufffd"),
        ("She went to the", ["<0xC3>", "<0xA9>", "<0x80>", "▁to"], "\ufffd\ufffd\ufffd to"),
        ("é", ["<0x80>", "▁to"], "\ufffd to"),
    ],
)
def test_text_continues_its_prompt(command, folder, prompt, pieces, expected):
    vocabulary = write_sentencepiece(folder)
    dictate(folder, [vocabulary[piece] for piece in pieces], end=2)
    result = command("chat", folder, "--prompt", prompt)
    assert (result.code, result.out) == (0, expected + "\n"), result.err
