"""generation_config.json means what it does to transformers, or is refused by name."""

import json

import numpy as np
import pytest

from onnxruntime_ep_brolly.language_model import LanguageModel
from onnxruntime_ep_brolly.writer import Format, convert
from support.vocabularies import VOCAB_SIZE, save, write_sentencepiece

pytestmark = pytest.mark.only_on("cpu")

LENGTH = 24


@pytest.fixture
def folder(make_checkpoint):
    return make_checkpoint().folder


@pytest.fixture
def answer(command, folder):
    """The words with which `brolly chat` answers under that config."""

    def run(config, *options, file="generation_config.json"):
        save(folder, file, {"max_new_tokens": LENGTH} | config)
        result = command("chat", folder, "--prompt=w1 w2", "--bits=32", *options)
        assert result.code == 0, result.err
        return result.out.split()

    return run


def token(word):
    return int(word[1:]) + 4


def test_sampling_is_on_only_if_asked_for(answer):
    greedy, hot = answer({}, "--temperature=0"), {"temperature": 3.0}
    assert answer({}) == answer(hot) == answer(hot | {"do_sample": False}) == greedy
    sampled = answer(hot | {"do_sample": True}, "--seed=1")
    assert greedy != sampled != answer(hot | {"do_sample": True}, "--seed=2")
    assert sampled == answer({"do_sample": False}, "--temperature=3", "--seed=1")
    assert answer(hot | {"do_sample": True, "min_p": 1.0}) == greedy


def test_penalties_and_bans(answer):
    greedy = answer({})
    assert len(set(greedy)) < len(greedy)
    penalised = answer({"repetition_penalty": 50})
    assert len({*penalised, "w1", "w2"}) == len(penalised) + 2
    assert answer({}, "--repetition-penalty=50") == penalised
    assert answer({"repetition_penalty": 50}, "--repetition-penalty=1") == greedy
    unique = answer({"no_repeat_ngram_size": 1})
    assert len(set(unique)) == len(unique)
    first, second = map(token, greedy[:2])
    assert greedy[0] not in answer({"suppress_tokens": [first]})
    assert answer({"begin_suppress_tokens": [first]})[0] != greedy[0]
    other = answer({"bad_words_ids": [[first, second]]})
    assert other[0] == greedy[0] and other[1] != greedy[1]


def test_where_an_answer_ends(answer, folder):
    greedy = answer({})
    end = {"eos_token_id": [token(greedy[2])]}
    assert answer(end) == greedy[:2]
    assert len(answer(end | {"min_new_tokens": 5})) >= 5
    assert answer({"max_new_tokens": 3}) == greedy[:3]
    assert answer({"max_new_tokens": 3}, "--max-tokens=5") == greedy[:5]
    assert answer({"max_new_tokens": None, "max_length": 4 + 3}) == greedy[:3]
    assert answer({"stop_strings": [" ".join(greedy[1:3])]}) == greedy[:3]
    config = json.loads((folder / "config.json").read_text())
    save(folder, "config.json", config | {"eos_token_id": token(greedy[1])})
    assert answer(end) == greedy[:2]


def test_older_checkpoints_keep_these_in_config_json(answer, folder):
    config = json.loads((folder / "config.json").read_text())
    older = answer(config | {"repetition_penalty": 50}, file="config.json")
    assert answer({}) != older == answer({"repetition_penalty": 50})


def test_the_builders_exports_keep_these_in_genai_config_json(answer, folder):
    expected = answer({"repetition_penalty": 50})
    (folder / "generation_config.json").unlink()
    convert(folder, folder, Format("float32", None))
    config = json.loads((folder / "genai_config.json").read_text())
    config["search"] |= {"do_sample": True, "top_k": 1, "repetition_penalty": 50}
    assert answer(config, f"--max-tokens={LENGTH}", file="genai_config.json") == expected


@pytest.mark.parametrize(
    "config",
    [
        {"num_beams": 4},
        {"penalty_alpha": 0.6},
        {"typical_p": 0.5, "do_sample": True},
        {"forced_eos_token_id": 2},
        {"cache_implementation": "quantized"},
        {"max_length": 4},
        {"bad_words_ids": [[96]]},
        {"sequence_bias": [[1, 2, 3]]},
        {"repetition_penalty": "1.1"},
        {"do_sample": "false"},
    ],
    ids=lambda config: next(iter(config)),
)
def test_what_is_not_honoured_is_named(refusal, folder, config):
    save(folder, "generation_config.json", config)
    assert next(iter(config)) in refusal("chat", folder, "--prompt=w1 w2")


@pytest.fixture
def load(make_checkpoint):
    folder = make_checkpoint(vocab_size=VOCAB_SIZE).folder
    write_sentencepiece(folder)

    def run(config):
        save(folder, "generation_config.json", config)
        return folder, LanguageModel.load(folder, device="cpu", bits=32)

    return run


@pytest.mark.slow
def test_greedy_answers_are_those_of_transformers(load, transformers):
    folder, model = load({"max_new_tokens": 60})
    (plain,) = model.generate(["to the park"])
    a, b, c, *_ = plain.tokens
    for config in [
        {"do_sample": False, "temperature": 2.0, "typical_p": 0.5},
        {"repetition_penalty": 1.3},
        {"repetition_penalty": 0.7, "no_repeat_ngram_size": 2},
        {"repetition_penalty": 0.5, "no_repeat_ngram_size": 3},
        {"repetition_penalty": 1.5, "sequence_bias": [[[7], 4.0], [[7, 9], 3.0], [[a], -1.0]]},
        {"bad_words_ids": [[a, b], [c]], "eos_token_id": c},
        {"suppress_tokens": [b], "begin_suppress_tokens": [a]},
        {"eos_token_id": [a, c], "min_new_tokens": 2},
        {"eos_token_id": [a, b], "min_length": len(plain.prompt) + 1},
        {"max_new_tokens": None, "max_length": 9},
        {"stop_strings": ["a", "e", "t"], "repetition_penalty": 1.3},
    ]:
        _, model = load({"max_new_tokens": 60} | config)
        (completion,) = model.generate(["to the park"])
        assert completion.tokens == transformers("generate", folder, plain.prompt, {}), config


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        {},
        {"temperature": 0.7, "top_p": 0.6, "repetition_penalty": 2.0},
        {"top_p": 0.8, "min_p": 0.3},
    ],
    ids=str,
)
def test_samples_are_distributed_as_in_transformers(load, transformers, config):
    folder, model = load({"do_sample": True} | config)
    draws = [model.generate(["to the"], max_tokens=1, seed=seed)[0] for seed in range(2000)]
    expected = len(draws) * np.array(transformers("probabilities", folder, draws[0].prompt))
    counts = np.bincount([draw.tokens[0] for draw in draws], minlength=VOCAB_SIZE)
    assert ((counts > 0) == (expected > 0)).all()
    assert (np.abs(counts - expected) <= 4 * np.sqrt(expected)).all()
