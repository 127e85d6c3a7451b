import json
import os
import pty
import re
import select
import signal

import pytest

from onnxruntime_ep_brolly import BrollyError
from onnxruntime_ep_brolly.conversation import Conversation
from onnxruntime_ep_brolly.language_model import LanguageModel
from onnxruntime_ep_brolly.tokenizer import Tokenizer
from onnxruntime_ep_brolly.writer import Format, convert
from support.vocabularies import VOCAB_SIZE, dictate, write_vocabulary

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
def test_piped_text_comes_before_the_prompt(command, make_checkpoint):
    folder = make_checkpoint().folder

    def answer(prompt, stdin=b""):
        return command("chat", folder, "--prompt", prompt, *GREEDY, stdin=stdin).out

    assert answer("w1", b"w7 w8\n") == answer("w7 w8 w1") != answer("w1")


@on_cpu
def test_a_system_message_is_not_dropped(command, refusal, make_checkpoint):
    folder = make_checkpoint().folder
    assert command("chat", folder, "--prompt=w1", "--system=w2", *GREEDY).code == 0
    (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}")
    assert "leaves out system" in refusal("chat", folder, "--prompt=w1", "--system=w2")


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


@pytest.mark.parametrize("version", [None, "1.24.1"], ids=["installed", "oldest"])
def test_data_among_the_hubs_shared_blobs(command, make_checkpoint, tmp_path, monkeypatch, version):
    if version:
        monkeypatch.setattr("onnxruntime.__version__", version)
    folder, cache = make_checkpoint().folder, tmp_path / "hub"
    convert(folder, folder, Format("float32"))
    expected = command("chat", folder, "--prompt", "w1", *GREEDY).out
    repository = cache / "models--owner--tiny"
    snapshot = repository / "snapshots" / "commit"
    for made in (snapshot, repository / "blobs", cache / "blobs"):
        made.mkdir(parents=True)
    (cache / "blobs" / ".huggingface-shared-blobs").write_text("1\n")
    for index, path in enumerate(list(folder.iterdir())):
        shared = f"blobs/{index:02}/{index:02}{'f' * 62}"
        (cache / shared).parent.mkdir()
        path.rename(cache / shared)
        (repository / "blobs" / path.name[::-1]).symlink_to(f"../../{shared}")
        (snapshot / path.name).symlink_to(f"../../blobs/{path.name[::-1]}")
    result = command("chat", snapshot, "--prompt", "w1", *GREEDY)
    assert (result.code, result.out) == (0, expected), result.err

    data = snapshot / "model.onnx.data"
    outside = data.resolve().rename(tmp_path / "outside")
    data.unlink()
    data.symlink_to(outside)
    result = command("chat", snapshot, "--prompt", "w1", *GREEDY)
    assert result.code == 1 and "cannot load" in result.err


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
    for name in ("tokenizer_config.json", "tokenizer.json"):
        (folder / name).unlink()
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


class Terminal:
    """A chat whose stdin and stderr are a terminal."""

    def __init__(self, start_chat, *options):
        self._keyboard, terminal = pty.openpty()
        variables = {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
        self.process = start_chat(*options, stdin=terminal, stderr=terminal, variables=variables)
        os.close(terminal)
        self._unread = b""

    def read_past(self, text):
        while text not in self._unread:
            assert select.select([self._keyboard], [], [], 60)[0], self._unread
            self._unread += os.read(self._keyboard, 4096)
        passed, _, self._unread = self._unread.partition(text)
        return passed

    def type(self, keys):
        # The editor turns on bracketed paste as it begins to read a line, and off at its end.
        self.read_past(b"\x1b[?2004h")
        os.write(self._keyboard, keys)
        self.read_past(b"\x1b[?2004l")

    def finish(self, keys):
        """The last line, with the statistics."""
        self.type(keys)
        report = self.read_past(b" prompt tokens").decode()
        assert self.process.wait(timeout=60) == 0
        os.close(self._keyboard)
        return report


@on_cpu
def test_ctrl_c_ends_only_the_answer_in_a_terminal(start_chat):
    terminal = Terminal(start_chat, "--max-tokens=60000")
    for question in (b"w1\r", b"w2\r"):
        terminal.type(question)
        assert terminal.process.stdout.read(20)
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.process.stdout.readline().endswith("\n")
    assert int(re.search(r"tokens/s over (\d+) tokens", terminal.finish(b"\x04"))[1]) < 30000


@on_cpu
def test_editing_history_paste_and_commands(start_chat):
    terminal = Terminal(start_chat, *GREEDY)

    def ask(*lines):
        for keys in lines:
            terminal.type(keys)
        return terminal.process.stdout.readline()

    first = ask(b"w1 w2\r")
    assert ask(b"\x1b[A\r") != first
    assert ask(b"/clear\r", b"\x1b[200~w1\rw2\r\x1b[201~\r") == first
    assert ask(b"/clear\r", b"w9\x03", b"\r", b"w2\x01w1\x1b\r\r") == first
    terminal.type(b"/help\r")
    terminal.read_past(b"Forget the conversation")
    terminal.type(b"/claer\r")
    terminal.read_past(b"no command /claer")
    assert "over 20 tokens" in terminal.finish(b"/exit\r")


@on_cpu
@pytest.mark.slow
def test_smollm2_answers_as_in_transformers(command, transformers):
    messages = [{"role": "user", "content": "Why is the sky blue? Name 3 causes, café-style."}]
    options = ("--bits=32", "--max-tokens=30", "--repetition-penalty=1.2")
    ours = command("chat", SMOL, "--prompt", messages[0]["content"], *options).out
    (prompt,) = transformers("encode", SMOL, [transformers("render", SMOL, messages)])
    tokens = transformers(
        "generate", SMOL, prompt, {"max_new_tokens": 30, "repetition_penalty": 1.2}
    )
    assert [ours.removesuffix("\n")] == transformers("decode", SMOL, [tokens])


def test_a_model_that_cannot_fit_says_so_before_it_is_converted(refusal, make_checkpoint, tmp_path):
    checkpoint = make_checkpoint()
    huge = {"num_hidden_layers": 1000, "hidden_size": 16384, "intermediate_size": 1 << 20}
    (checkpoint.folder / "config.json").write_text(
        json.dumps(checkpoint.config | huge | {"head_dim": 16})
    )
    assert "needs 103085.5 GB for its weights" in refusal("chat", checkpoint.folder, "--bits", 16)
    assert not (tmp_path / "cache").exists()


@pytest.mark.only_on("fake")
def test_a_cache_that_cannot_fit_says_so_before_loading(brolly, device, make_checkpoint):
    folder = make_checkpoint().folder
    path = convert(folder, folder, Format())
    cause = r"and 32.8 GB for its cache, .* room for 8.\d GB; lower --context or --parallel"
    with brolly.counting() as rise, pytest.raises(BrollyError, match=cause):
        LanguageModel(path, device, parallel=10**6)
    assert rise["weight_bytes_loaded"] == 0


@on_cpu
def test_gpt_oss_reasons_aloud_and_remembers_only_its_answer(device, make_checkpoint):
    folder = make_checkpoint(vocab_size=VOCAB_SIZE, max_position_embeddings=512).folder
    template = "{# <|channel|> #}{{ raise_exception(messages[1].content) if messages[1] }}<|start|>"
    special = [f"<|{word}|>" for word in ("start", "channel", "message", "end")]
    ids = write_vocabulary(folder, chat_template=template, additional_special_tokens=special)
    answer = (
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Oslo"
    )
    path = convert(folder, folder, Format("float32", None))
    dictate(folder, Tokenizer(path).encode(answer), ids["<|endoftext|>"])
    model = LanguageModel(path, device)
    conversation = Conversation(model, model.config.settings())
    assert "".join(conversation.reply("Where?")) == "<think>\nHm.\n</think>\n\nOslo"
    with pytest.raises(BrollyError, match=r"failed: Oslo$"):
        list(conversation.reply("Why?"))
