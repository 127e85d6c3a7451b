"""`brolly serve`, on loopback, through OpenAI's own client."""

import contextlib
import http.client
import json
import random
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime as ort
import openai
import pytest
from huggingface_hub import hf_hub_download

from onnxruntime_ep_brolly.commands.arguments import parse
from onnxruntime_ep_brolly.language_model import LanguageModel
from onnxruntime_ep_brolly.tokenizer import Tokenizer
from support.shell import ROOT
from support.vocabularies import VOCAB_SIZE, dictate, save, write_vocabulary

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "Xenova/all-MiniLM-L6-v2"
CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "w1 w2"}]
# With no token to end it, this takes minutes.
ENDLESS = {"prompt": "w1", "max_tokens": 60000}
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "parameters": {
            "type": "object",
            "properties": {"city": {"$ref": "#/$defs/city"}},
            "required": ["city"],
            "additionalProperties": False,
            "$defs": {"city": {"enum": ["Oslo", "Rome"]}},
        },
    },
}
# The client counts /v1/completions as old.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
on_cpu = pytest.mark.only_on("cpu")


class Server:
    def __init__(self, process, key):
        self.process = process
        while "Serving" not in (line := process.stderr.readline()):
            assert line, "the server did not start"
        self.banner, self.port = line, int(re.search(r":(\d+)/v1", line)[1])
        address = f"http://127.0.0.1:{self.port}/v1"
        transport = openai.DefaultHttpxClient(trust_env=False)
        self.client = openai.OpenAI(
            base_url=address, api_key=key, max_retries=0, timeout=200, http_client=transport
        )

    def chat(self, messages=HELLO, **fields):
        return self.client.chat.completions.create(model="m", messages=messages, **fields)

    def text(self, **fields):
        return self.client.completions.create(model="m", **fields)

    def send(self, path, body=None, method=None, **headers):
        """Starts a request, and gives its connection."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=100)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
        return connection

    def fetch(self, *arguments, **headers):
        with contextlib.closing(self.send(*arguments, **headers)) as connection:
            response = connection.getresponse()
            return response.status, json.loads(response.read())

    def wait_for_answers(self, count):
        deadline = time.monotonic() + 60
        while self.fetch("/health")[1]["unfinished_answers"] != count:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def resident_bytes(self):
        return int(Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]) * 4096


@pytest.fixture
def serve(spawn, brolly):
    servers = []

    def start(model, *options, key="none", variables=()):
        options = [f"--device={brolly.backend}", "--port=0", "--name=m", "--threads=1", *options]
        variables = {"BROLLY_API_KEY": "", **dict(variables)}
        process = spawn(
            "-m", "onnxruntime_ep_brolly", "serve", model, *options, variables=variables
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        servers.append(Server(process, key))
        stack.callback(servers[-1].client.close)
        return servers[-1]

    with contextlib.ExitStack() as stack:
        yield start
        for server in servers:
            server.process.terminate()
            assert (server.process.wait(timeout=100), server.process.stderr.read()) == (0, "")


@pytest.fixture
def tiny(make_checkpoint):
    return make_checkpoint(max_position_embeddings=65536).folder


def test_concurrent_requests_get_what_they_get_alone(serve, brolly, tiny):
    server = serve(tiny, "--bits=32", "--context=256", "--parallel=4")
    assert f"({brolly.backend}, " in server.banner
    lengths = [1, 90, 2, 7, 3, 5] if brolly.is_fake else [1 + 5 * n for n in range(32)]
    prompts = [" ".join(f"w{(n + i) % 90}" for i in range(n)) for n in lengths]
    alone = LanguageModel.load(tiny, device=brolly.backend, bits=32, context=256)
    with ThreadPoolExecutor(len(prompts)) as pool:
        answers = pool.map(lambda p: server.text(prompt=p, max_tokens=6).choices[0].text, prompts)
        assert list(answers) == [c.text for c in alone.generate(prompts, max_tokens=6)]


@on_cpu
def test_the_fields_of_a_request(serve, tiny):
    server = serve(tiny, "--bits=32", "--context=64")
    assert [model.id for model in server.client.models.list()] == ["m"]
    assert server.client.models.retrieve("m").id == "m"
    whole = server.chat(max_completion_tokens=12, user="someone", logprobs=False)
    message, usage = whole.choices[0].message, whole.usage
    words = message.content.split()
    assert (len(words), whole.choices[0].finish_reason) == (12, "length")
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (4, 12, 16)

    *chunks, last = server.chat(max_tokens=12, stream=True, stream_options={"include_usage": True})
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == message.content
    assert [c.choices[0].finish_reason for c in chunks] == [None] * (len(chunks) - 1) + ["length"]
    assert (last.choices, last.usage.total_tokens) == ([], 16)

    parts = [{"role": "user", "content": [{"type": "text", "text": w} for w in ("w1", "w2")]}]
    stop = f"{words[2][1:]} {words[3][:2]}"
    stopped = list(server.chat(parts, stop=["never", stop], stream=True))
    before = message.content.partition(stop)[0]
    assert "".join(chunk.choices[0].delta.content or "" for chunk in stopped) == before
    assert stopped[-1].choices[0].finish_reason == "stop"

    server.chat([{"role": "user", "content": "w9"}], max_tokens=1)
    next_turn = server.chat([*HELLO, message, *HELLO], max_tokens=1)
    assert next_turn.usage.prompt_tokens_details.cached_tokens >= 4 + 2

    def texts(**fields):
        return [choice.text for choice in server.text(**fields).choices]

    sampled = texts(prompt="w1", temperature=2, seed=1, n=2)
    assert sampled == texts(prompt=[5], temperature=2, seed=1, n=2) and len(set(sampled)) == 2
    assert texts(prompt=["w1", "w2"]) == texts(prompt="w1") + texts(prompt="w2")
    assert texts(prompt="w1", logit_bias={"9": 100}, max_tokens=2) == [" w5 w5"]
    plain, varied = (texts(prompt="w1", max_tokens=40, frequency_penalty=p)[0] for p in (0, 2))
    assert len(set(plain.split())) < len(set(varied.split()))


BAD_REQUESTS = [
    (CHAT, b"", 400, "JSON"),
    (CHAT, b"[]", 400, "the body"),
    (CHAT, b"[" * 100000, 400, "JSON"),
    (TEXT, b'{"prompt": "\\ud800"}', 400, "JSON"),
    (TEXT, b'{"prompt": "w1", "temperature": NaN}', 400, "temperature"),
    (CHAT, {"messages": []}, 400, "messages"),
    (CHAT, {"messages": HELLO, "logprobs": True}, 400, "logprobs"),
    (CHAT, {"messages": HELLO, "typical_p": 0.5}, 400, "typical_p"),
    (CHAT, {"messages": HELLO, "tools": [WEATHER]}, 400, "tools"),
    (CHAT, {"messages": HELLO, "tool_choice": "required"}, 400, "tool_choice"),
    (CHAT, {"messages": HELLO, "reasoning_effort": "high"}, 400, "reasoning_effort"),
    (CHAT, {"messages": HELLO, "chat_template_kwargs": {"messages": 1}}, 400, "kwargs"),
    (CHAT, {"messages": HELLO, "model": "other"}, 404, "other"),
    (CHAT, {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "0.type"),
    (TEXT, {"prompt": "w1", "echo": True}, 400, "echo"),
    (TEXT, {"prompt": "w1", "max_tokens": 0}, 400, "max_tokens"),
    (TEXT, {"prompt": "w1", "top_p": 2}, 400, "top_p"),
    (TEXT, {"prompt": "w1", "stop": ""}, 400, "stop"),
    (TEXT, {"prompt": "w1", "logit_bias": {"96": 1}}, 400, "logit_bias"),
    (TEXT, {"prompt": "w1", "response_format": {"type": "json_object"}}, 400, "JSON schema"),
    (TEXT, {"prompt": ""}, 400, "empty"),
    (TEXT, {"prompt": [96]}, 400, "token 96"),
    (TEXT, {"prompt": [-(10**30)]}, 400, "token"),
    (TEXT, {"prompt": ["w1"] * 17}, 400, "16"),
    (TEXT, {"prompt": "w1 " * 300}, 400, "300 tokens"),
    (TEXT, {"prompt": "w" * 10000}, 400, "10000 characters"),
    ("/v1/embeddings", {"input": "w1"}, 400, "serves only"),
    ("/v1/other", {}, 404, "/v1/other"),
    (CHAT, None, 405, "GET"),
]


@pytest.mark.parametrize(
    "rounds",
    [
        pytest.param(30, marks=on_cpu),
        pytest.param(1000, marks=[on_cpu, pytest.mark.slow]),
        # On a GPU, a second thread sends the pieces while a batch runs.
        pytest.param(60, marks=[pytest.mark.only_on("cuda"), pytest.mark.slow]),
    ],
)
def test_bad_requests_and_hang_ups_harm_no_one_and_leak_nothing(serve, tiny, rounds):
    server = serve(tiny, "--bits=32", "--context=256", "--parallel=4")
    for path, body, status, cause in BAD_REQUESTS:
        code, reply = server.fetch(path, body)
        assert code == status and cause in reply["error"]["message"], (body, reply)
    assert server.fetch(TEXT, b"", **{"Content-Length": str(9 << 20)})[0] == 413

    prompts = [f"w{n} " * (1 + n) for n in range(8)]
    expected = {p: server.fetch(TEXT, {"prompt": p})[1]["choices"] for p in prompts}

    def act(seed):
        rng = random.Random(seed)
        prompt, (path, body, status, _) = rng.choice(prompts), rng.choice(BAD_REQUESTS)
        assert server.fetch(path, body)[0] == status
        long = {"prompt": "w1 " * 100, "max_tokens": 150, "stream": rng.random() < 0.5}
        with contextlib.closing(server.send(TEXT, long)):
            assert server.fetch(TEXT, {"prompt": prompt})[1]["choices"] == expected[prompt]

    sizes = []
    with ThreadPoolExecutor(6) as pool:
        for first in (0, rounds):
            list(pool.map(act, range(first, first + rounds)))
            server.wait_for_answers(0)
            sizes.append(server.resident_bytes())
    assert sizes[1] - sizes[0] < 8 << 20


@on_cpu
def test_a_full_queue_refuses_until_clients_hang_up(serve, tiny):
    server = serve(tiny, "--context=65536", "--parallel=1", "--queue=1")
    connections = [server.send(TEXT, ENDLESS | {"stream": streams}) for streams in (False, True)]
    server.wait_for_answers(2)
    with pytest.raises(openai.RateLimitError):
        server.chat(max_tokens=1)
    for left in (1, 0):
        connections.pop().close()
        server.wait_for_answers(left)
    assert server.chat(max_tokens=1).usage.completion_tokens == 1


@on_cpu
def test_a_long_prompt_stalls_no_one_and_sigterm_drains(serve, tiny):
    server = serve(tiny, "--context=65536", "--parallel=2")
    with contextlib.closing(server.send(TEXT, {"prompt": [5] * 60000})):
        server.wait_for_answers(1)
        assert server.chat(max_tokens=3).usage.completion_tokens == 3
        assert server.fetch("/health")[1]["unfinished_answers"] == 1
    options = {"stream": True, "stream_options": {"include_usage": True}}
    chunks = server.text(prompt="w1", max_tokens=3000, **options)
    next(chunks)
    server.process.send_signal(signal.SIGTERM)
    assert list(chunks)[-1].usage.completion_tokens == 3000
    assert server.process.wait(timeout=60) == 0


@on_cpu
def test_who_may_call(serve, refusal, tiny, monkeypatch):
    monkeypatch.delenv("BROLLY_API_KEY", raising=False)
    assert parse(["serve", "model"]).host == "127.0.0.1"
    assert "--api-key" in refusal("serve", tiny, "--host=0.0.0.0", "--port=0")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in refusal("serve", tiny, "--port", taken.getsockname()[1])

    server, body = serve(tiny), {"prompt": "w1", "max_tokens": 1}
    assert server.fetch(TEXT, body, Host="localhost:1")[0] == 200
    for headers in ({"Origin": "https://page.example"}, {"Origin": "null"}, {"Host": "a.example"}):
        assert server.fetch(TEXT, body, **headers)[0] == 403

    page = "https://page.example"
    server = serve(tiny, "--allow-origin", page, key="k", variables={"BROLLY_API_KEY": "k"})
    assert server.text(**body).choices and server.fetch("/health")[0] == 200
    assert (
        server.fetch("/v1/models")[0]
        == server.fetch(TEXT, body, Authorization="Bearer é")[0]
        == 401
    )
    for origin, status in ((page, 200), ("https://other.example", 403)):
        assert server.fetch(TEXT, body, Authorization="Bearer k", Origin=origin)[0] == status
    asks = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    with contextlib.closing(server.send(TEXT, None, "OPTIONS", Origin=page, **asks)) as connection:
        assert connection.getresponse().headers["Access-Control-Allow-Origin"] == page


# Each has its family's markers, and shows what it was given by raising it on request.
SHOW = "{% if show %}{{ raise_exception([messages, tools] | tojson) }}{% endif %}"
FAMILIES = {
    "qwen": (
        "{# <think> <tool_call> #}" + SHOW + "to the",
        '<think>\nHm.\n</think>\n\n<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}'
        "\n</tool_call>",
    ),
    "gpt-oss": (
        "{# <|channel|> #}" + SHOW + "<|start|>assistant",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary "
        'to=functions.weather <|constrain|>json<|message|>{"city": "Oslo"}',
    ),
}


@on_cpu
@pytest.mark.parametrize("family", FAMILIES)
def test_reasoning_tools_and_schemas(serve, make_checkpoint, family):
    folder = make_checkpoint(vocab_size=VOCAB_SIZE, max_position_embeddings=512).folder
    template, answer = FAMILIES[family]
    special = [f"<|{word}|>" for word in ("start", "channel", "constrain", "message", "end")]
    ids = write_vocabulary(folder, chat_template=template, additional_special_tokens=special)
    dictate(folder, Tokenizer(folder / "model.onnx").encode(answer), ids["<|endoftext|>"])
    server = serve(folder, "--bits=32")

    (choice,) = server.chat(tools=[WEATHER]).choices
    message, (call,) = choice.message, choice.message.tool_calls
    assert (message.content, message.reasoning, choice.finish_reason) == (None, "Hm.", "tool_calls")
    assert (call.function.name, call.function.arguments) == ("weather", '{"city": "Oslo"}')
    with server.client.chat.completions.stream(
        model="m", messages=HELLO, tools=[WEATHER]
    ) as stream:
        streamed = stream.get_final_completion().choices[0].message
    assert streamed.reasoning_content == "Hm."
    assert streamed.tool_calls[0].function.arguments == call.function.arguments

    history = [*HELLO, message, {"role": "tool", "tool_call_id": call.id, "content": "rain"}]
    with pytest.raises(openai.BadRequestError) as shown:
        server.chat(history, tools=[WEATHER], extra_body={"chat_template_kwargs": {"show": True}})
    messages, tools = json.loads(shown.value.body["message"].partition(": ")[2])
    assert messages[1]["tool_calls"][0]["function"]["arguments"] == {"city": "Oslo"}
    assert messages[2]["tool_call_id"] == call.id
    assert tools[0]["function"]["parameters"] == WEATHER["function"]["parameters"]

    schema, cities = WEATHER["function"]["parameters"], [{"city": "Oslo"}, {"city": "Rome"}]
    for forced in ("required", {"type": "function", "function": {"name": "weather"}}):
        (call,) = server.chat(tools=[WEATHER], tool_choice=forced).choices[0].message.tool_calls
        assert call.function.name == "weather" and json.loads(call.function.arguments) in cities
    form = {"type": "json_schema", "json_schema": {"name": "place", "schema": schema}}
    choices = server.chat(response_format=form, temperature=100, n=8, seed=0).choices
    assert {choice.message.content for choice in choices} == set(map(json.dumps, cities))
    form["json_schema"]["schema"] = {"type": "array", "uniqueItems": True}
    with pytest.raises(openai.BadRequestError, match="uniqueItems"):
        server.chat(response_format=form)


@on_cpu
def test_minilm_embeds(serve, refusal, tmp_path):
    for name in ("onnx/model.onnx", "tokenizer.json", "tokenizer_config.json", "config.json"):
        (tmp_path / Path(name).name).symlink_to(hf_hub_download(MINILM, name))
    texts = ["A cat sleeps.", "Interest rates rose again in the third quarter.", "A kitten naps."]
    session = ort.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    tokens = [np.array([Tokenizer(tmp_path / "model.onnx").encode(text)]) for text in texts]
    states = [
        session.run(None, {"input_ids": t, "attention_mask": t * 0 + 1, "token_type_ids": t * 0})[
            0
        ][0]
        for t in tokens
    ]
    assert tokens[0].tolist() == [[101, 1037, 4937, 25126, 1012, 102]]

    def check(server, pool, **fields):
        reply = server.client.embeddings.create(model="m", input=texts, **fields)
        vectors = np.array([entry.embedding for entry in reply.data])
        expected = [pool(state) / np.linalg.norm(pool(state)) for state in states]
        np.testing.assert_allclose(vectors, expected, atol=1e-4)
        assert reply.usage.prompt_tokens == sum(t.size for t in tokens)
        return vectors

    server = serve(tmp_path)
    cat, rates, kitten = check(server, lambda state: state.mean(0))
    assert cat @ kitten > 0.5 > cat @ rates
    for fields in ({"input": "a " * 600}, {"input": [[1, 2]]}, {"input": "a", "dimensions": 8}):
        assert server.fetch("/v1/embeddings", fields)[0] == 400
    (tmp_path / "1_Pooling").mkdir()
    save(tmp_path, "1_Pooling/config.json", {"pooling_mode_cls_token": True})
    check(serve(tmp_path), lambda state: state[0], encoding_format="float")
    save(tmp_path, "modules.json", [{"type": "sentence_transformers.models.Dense"}])
    assert "Dense" in refusal("serve", tmp_path, "--port=0")


@on_cpu
@pytest.mark.slow
def test_the_examples_in_the_docs_run(serve, spawn):
    server = serve(SMOL, f"--name={SMOL}", "--parallel=2", "--context=256")
    page = (ROOT / "docs/manual/serving.md").read_text()
    (snippet,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    program = snippet.replace(":8000", f":{server.port}")
    out, err = spawn("-c", program, variables={"no_proxy": "127.0.0.1"}).communicate(timeout=200)
    assert "Paris" in out, err


@pytest.mark.slow
@pytest.mark.only_on("cpu", "real")
def test_smollm2_serves_32_at_once_as_it_does_alone(serve):
    server = serve(SMOL, "--bits=32", "--parallel=32", "--context=128")

    def ask(number):
        question = f"Tell me about the number {number}." + " Be brief." * (number % 5)
        reply = server.chat([{"role": "user", "content": question}], max_tokens=8)
        return reply.choices[0].message.content

    with ThreadPoolExecutor(32) as pool:
        together = list(pool.map(ask, range(32)))
    assert together == list(map(ask, range(32))) and len(set(together)) > 8
    schema = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    form = {
        "type": "json_schema",
        "json_schema": {"schema": schema | {"additionalProperties": False}},
    }
    question = [{"role": "user", "content": "Name the capital of France, in JSON."}]
    reply = server.chat(question, response_format=form).choices[0].message.content
    assert json.loads(reply) == {"city": "Paris"}
