import json
import os
import pty
import re
import signal

import pytest

from onnxruntime_ep_brolly.writer import Format, convert

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GREEDY = ("--temperature", 0, "--max-tokens", 6)
on_cpu = pytest.mark.only_on("cpu")


@on_cpu
def test_smollm2_answers_well_by_default(command, brolly):
    with brolly.counting() as rise:
        result = command("chat", SMOL, "--prompt", "What is the capital of France?", "--seed", 0)
    assert (result.code, result.out) == (0, "The capital of France is Paris.\n")
    assert re.fullmatch(
        r".*\(cpu, .*\) \| [\d,.]+ tokens/s over 7 tokens \| 37 prompt .*\n", result.err
    )
    assert rise["runs.cpu"] == 8


def test_a_prompt_is_answered_on_the_device(command, brolly, make_checkpoint):
    folder = make_checkpoint().folder
    with brolly.computing(6):
        result = command("chat", folder, "--prompt", "w1 w2", *GREEDY)
    assert result.code == 0
    assert re.fullmatch(r"\S+( \S+){5}\n", result.out)
    assert re.fullmatch(rf".*\({brolly.backend}, .* tokens/s .*\n", result.err)


@on_cpu
def test_sampling_follows_the_seed_and_the_models_defaults(command, make_checkpoint):
    folder = make_checkpoint().folder

    def answer(*options):
        return command("chat", folder, "--prompt", "w1", "--max-tokens", 12, *options).out

    hot = ("--temperature", 2, "--seed")
    assert answer(*hot, 1) == answer(*hot, 1) != answer(*hot, 2)
    greedy = answer("--temperature", 0)
    end_word = next(word for word in greedy.split()[1:] if word != greedy.split()[0])
    defaults = {"temperature": 0, "eos_token_id": [int(end_word[1:]) + 4]}
    (folder / "generation_config.json").write_text(json.dumps(defaults))
    assert answer().split() == greedy.split()[: greedy.split().index(end_word)]


@on_cpu
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_work_as_windows_saves_them(command, make_checkpoint, encoding):
    folder = make_checkpoint().folder
    expected = command("chat", folder, "--prompt", "w1\nw2", *GREEDY).out
    template = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    (folder / "chat_template.jinja").write_text(template + "\n")
    for path in [*folder.glob("*.json"), folder / "chat_template.jinja"]:
        path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    result = command("chat", folder, *GREEDY, stdin="w1\r\nw2\r\n".encode(encoding))
    assert (result.code, result.out) == (0, expected)


@on_cpu
def test_a_folder_of_links_works_as_the_hub_lays_it_out(command, make_checkpoint, tmp_path):
    folder, snapshot = make_checkpoint().folder, tmp_path / "snapshot"
    convert(folder, folder, Format("float32"))
    expected = command("chat", folder, "--prompt", "w1", *GREEDY).out
    snapshot.mkdir()
    for index, path in enumerate(list(folder.iterdir())):
        (snapshot / path.name).symlink_to(path.rename(folder / f"blob{index}"))
    result = command("chat", snapshot, "--prompt", "w1", *GREEDY)
    assert (result.code, result.out) == (0, expected), result.err


@on_cpu
def test_mistakes_get_one_helpful_line(refusal, make_checkpoint, tmp_path):
    assert "no file or folder 'smollm'" in refusal("chat", "smollm")
    (tmp_path / "empty").mkdir()
    assert "no .onnx file" in refusal("chat", tmp_path / "empty")
    folder = make_checkpoint().folder
    assert "the prompt is empty" in refusal("chat", folder)
    assert "the model's limit is 128" in refusal("chat", folder, "--prompt=w1", "--context=129")
    assert "has 202 tokens" in refusal("chat", folder, "--prompt", "w1 " * 200)
    assert "no device cpu:9" in refusal("chat", folder, "--device", "cpu:9")
    (folder / "model.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal("chat", folder / "model.onnx", "--prompt=w1")
    (folder / "model.onnx").write_text("<html>")
    message = refusal("chat", folder / "model.onnx", "--prompt=w1")
    assert "cannot load" in message and "ONNXRuntimeError" not in message
    (folder / "tokenizer_config.json").write_text('{"a": 1,\n}')
    message = refusal("chat", folder, "--prompt=w1")
    assert f"{folder}/tokenizer_config.json is not valid JSON" in message
    (folder / "tokenizer.json").unlink()
    assert "tokenizer.json is missing" in refusal("chat", folder, "--prompt=w1")


@pytest.fixture
def start_chat(make_checkpoint, spawn):
    """Starts a chat with a model that never ends an answer."""
    folder = make_checkpoint(max_position_embeddings=65536).folder
    options = ["--device=cpu", "--threads=1", "--temperature=9", "--context=65536"]
    processes = []
    # Tests that run as a background job ignore the signal, which a child would inherit.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)

    def start(*more, **streams):
        processes.append(
            spawn("-m", "onnxruntime_ep_brolly", "chat", folder, *options, *more, **streams)
        )
        return processes[-1]

    yield start
    signal.signal(signal.SIGINT, handler)
    for process in processes:
        with process:
            process.kill()


@on_cpu
def test_ctrl_c_ends_a_single_answer(start_chat):
    process = start_chat("--prompt=w1", "--max-tokens=60000")
    assert process.stdout.read(20)
    process.send_signal(signal.SIGINT)
    _, err = process.communicate(timeout=60)
    assert process.returncode == 130
    assert re.fullmatch(r".* tokens/s .*\n", err)


@on_cpu
def test_a_closed_pipe_ends_the_command_quietly(start_chat):
    process = start_chat("--prompt=w1", "--max-tokens=60000")
    assert process.stdout.read(20)
    process.stdout.close()
    assert (process.wait(timeout=60), process.stderr.read()) == (141, "")


@on_cpu
def test_a_terminal_holds_a_conversation(start_chat):
    keyboard, terminal = pty.openpty()
    process = start_chat("--max-tokens=60000", stdin=terminal)
    for question in (b"w1\n", b"\nw2\n"):
        os.write(keyboard, question)
        assert process.stdout.read(20)
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline().endswith("\n")
    os.write(keyboard, b"\x04")
    _, err = process.communicate(timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert process.returncode == 0
    assert int(re.fullmatch(r".* tokens/s over (\d+) tokens.*\n", err)[1]) < 30000
