import dataclasses

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from onnxruntime_ep_brolly import BrollyError
from onnxruntime_ep_brolly.conversation import Conversation
from onnxruntime_ep_brolly.generation import Generator, RaggedGenerator
from onnxruntime_ep_brolly.language_model import LanguageModel
from onnxruntime_ep_brolly.model_facts import ModelFacts
from onnxruntime_ep_brolly.writer import SHAPES, Format, Rope, convert, write_random
from support.decoder import fixture_path

TINY = SHAPES["tiny"]
TOKENS = np.random.default_rng(0).integers(64, size=(2, 24))


def generator_for(device, model, capacity=24, **arguments):
    return Generator(
        device, device.open(model, threads=2), ModelFacts(model), capacity, **arguments
    )


def checker(model, limit=1e-4):
    """Compares logits with those of one plain run of all the tokens on ORT's CPU provider."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    head_size = ModelFacts(model).head_size()

    def check(logits, tokens):
        feeds = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
        for argument in session.get_inputs()[2:]:
            if argument.name == "position_ids":
                feeds[argument.name] = np.indices(tokens.shape)[1]
            else:
                shape = (len(tokens), argument.shape[1], 0, head_size)
                feeds[argument.name] = np.zeros(shape, logits.dtype)
        expected = session.run(["logits"], feeds)[0][:, -1].astype(np.float32)
        assert np.abs(logits - expected).max() <= limit * np.abs(expected).max()

    return check


def walk(generator, check):
    """A prompt in chunks, steps, a further prompt, and a rewind."""
    tokens = TOKENS[: generator.batch]
    check(generator.append(tokens[:, :11]), tokens[:, :11])
    for length in (12, 13, 14):
        check(generator.step(tokens[:, length - 1]), tokens[:, :length])
    check(generator.append(tokens[:, 14:20]), tokens[:, :20])
    generator.rewind(5)
    check(generator.append(tokens[:, generator.length : 7]), tokens[:, :7])
    assert (generator.tokens == tokens[:, :7]).all()


@pytest.mark.parametrize(("batch", "prune_head"), [(1, True), (1, False), (2, True)])
def test_steps_equal_one_run(device, tmp_path, batch, prune_head):
    model = write_random(tmp_path, TINY, Format("float32", prune_head=prune_head))
    runs = device.runs()
    walk(generator_for(device, model, batch=batch, chunk=4), checker(model))
    assert device.runs() > runs


def test_a_cache_that_cannot_be_shared_grows(device, tmp_path, monkeypatch):
    monkeypatch.setattr(ModelFacts, "shares_cache", lambda _: False)
    model = write_random(tmp_path, TINY, Format("float32"))
    walk(generator_for(device, model, chunk=4), checker(model))


@pytest.mark.parametrize("short_context", [6, 12, 16])
def test_the_cache_is_refilled_when_phi_changes_tables(device, tmp_path, short_context):
    changes = {"family": "phi3", "long_rope": Rope(factor=4), "short_context": short_context}
    model = write_random(tmp_path, dataclasses.replace(TINY, **changes), Format("float32"))
    generator = generator_for(device, model, capacity=24, chunk=4)
    walk(generator, checker(model))


@pytest.mark.parametrize("name", ["llama3-cuda-int4", "qwen3-dml-int4"])
def test_the_builders_own_models_run(device, name):
    model = fixture_path(name)
    walk(generator_for(device, model), checker(model, limit=2e-2))


def test_a_step_moves_only_its_ids_and_logits(brolly, device, tmp_path):
    generator = generator_for(device, write_random(tmp_path, TINY, Format()), capacity=512)
    generator.append(TOKENS[0, :4])
    for token in (1, 2):
        generator.step(token)
    with brolly.computing(1) as rise:
        logits = generator.step(3)
    assert rise["bytes_to_device"] < 1024
    assert rise["bytes_to_host"] < logits.nbytes + 1024
    assert rise["driver_allocations"] == 0


def test_errors_leave_the_generator_usable(device, tmp_path):
    model = write_random(tmp_path, TINY, Format("float32"))
    generator = generator_for(device, model, capacity=4)
    generator.append(TOKENS[0, :3])
    with pytest.raises(RuntimeError, match="256"):
        generator.step(256)
    with pytest.raises(BrollyError, match="empty"):
        generator.append([])
    checker(model)(generator.step(TOKENS[0, 3]), TOKENS[:1, :4])
    with pytest.raises(BrollyError, match="5 tokens do not fit in a context of 4"):
        generator.step(0)


@pytest.mark.only_on("cpu")
def test_a_model_with_other_inputs_is_refused(device, tmp_path):
    model = write_random(tmp_path, TINY, Format())
    proto = onnx.load(model, load_external_data=False)
    proto.graph.input.append(onnx.helper.make_tensor_value_info("pixels", 1, [1]))
    onnx.save(proto, model)
    with pytest.raises(BrollyError, match="it takes pixels"):
        generator_for(device, model)


@pytest.mark.parametrize("name", [None, "qwen3-dml-int4", "gemma2-cuda-fp16"])
def test_rows_of_different_lengths_step_together(device, tmp_path, name):
    model = fixture_path(name) if name else write_random(tmp_path, TINY, Format("float32"))
    batch = RaggedGenerator(device, device.open(model, threads=2), ModelFacts(model), 12, rows=5)
    check = checker(model, 2e-2 if name else 1e-4)
    # Row 2 stays empty, and row 3 is full.
    for row, length in {0: 1, 1: 7, 3: 12, 4: 3}.items():
        batch.rows[row].append(TOKENS[row % 2, :length])
    for tokens in ({0: 5, 1: 6}, {1: 7, 4: 8}, {0: 9, 4: 10}, {0: 11, 1: 12}):
        logits = batch.step_rows(tokens)
        for row in tokens:
            check(logits[row - min(tokens)], batch.rows[row].tokens)
    assert batch.rows[1].tokens[0, 7:].tolist() == [6, 7, 12]
    check(batch.rows[3].step(1), batch.rows[3].tokens)


def test_answers_in_a_batch_are_those_given_alone(device, make_checkpoint):
    folder = make_checkpoint(eos_token_id=list(range(10))).folder
    path = convert(folder, folder, Format("float32", None))
    prompts = [" ".join(f"w{n + i}" for i in range(n)) for n in (1, 9, 2, 5, 3, 4)]
    alone, together = (LanguageModel(path, device, parallel=n, threads=2) for n in (1, 4))
    expected = [completion.tokens for completion in alone.generate(prompts, max_tokens=6)]
    runs = device.runs()
    assert [c.tokens for c in together.generate(prompts, max_tokens=6)] == expected
    assert len(set(map(len, expected))) > 1
    assert device.runs() - runs < sum(map(len, expected))


@pytest.mark.only_on("cuda", "hip")
def test_a_batch_chooses_its_tokens_on_the_device(brolly, device, make_checkpoint):
    folder = make_checkpoint(vocab_size=1200, num_hidden_layers=1).folder
    path = convert(folder, folder, Format("float32", None))
    alone, together = (LanguageModel(path, device, context=16, parallel=n) for n in (1, 4))
    sampled = {"temperature": 0.9, "top_k": 20, "top_p": 0.9, "seed": 1}
    wishes = [{}, sampled, sampled | {"top_k": 0, "seed": 2}, {"repetition_penalty": 2.0}]

    def start(model, wish):
        settings = model.config.settings(max_tokens=4, **wish)
        completion = model.completion([5, 6], settings, continues=True)
        model.scheduler.add(completion)
        return completion

    expected, actual = ([start(model, wish) for wish in wishes] for model in (alone, together))
    together.scheduler.step()
    seen = []
    with brolly.counting() as rise:
        together.scheduler.step(lambda: seen.append([len(c.tokens) for c in actual]))
    assert rise["bytes_to_host"] < 100
    assert seen == [[1] * 4]
    while alone.scheduler.step() or together.scheduler.step():
        pass
    assert [c.error for c in actual] == [None] * 4
    assert [c.tokens for c in actual] == [c.tokens for c in expected]
    assert [len(c.tokens) for c in actual] == [4] * 4


@pytest.mark.only_on("cpu")
def test_a_conversation_runs_only_what_is_new(device, make_checkpoint):
    folder = make_checkpoint().folder
    path = convert(folder, folder, Format("float32", None))
    model = LanguageModel(path, device, context=32)
    conversation = Conversation(model, model.config.settings(max_tokens=4))
    first = "".join(conversation.reply("w1 w2"))
    second = "".join(conversation.reply("w3"))
    assert len(first.split()) == len(second.split()) == 4
    # The second prompt adds the answer's last word, two roles and the question.
    assert model.scheduler.statistics.prompt_tokens == 4 + 4

    turns = [("user", "w1 w2"), ("assistant", first), ("user", "w3")]
    messages = [{"role": role, "content": text} for role, text in turns]
    assert "".join(LanguageModel(path, device).stream(messages, max_tokens=4)) == second

    for _ in range(4):
        assert len("".join(conversation.reply("w5 w6")).split()) == 4
    assert conversation.forgotten_turns > 0
    with pytest.raises(BrollyError, match="the prompt has 42 tokens, but the context holds 32"):
        list(conversation.reply("w1 " * 40))
