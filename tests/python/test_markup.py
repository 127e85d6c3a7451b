"""Reasoning and tool calls come out the same, wherever the text is cut into pieces."""

import itertools
import json
import random

import pytest

from onnxruntime_ep_brolly.markup import HarmonyReader, QwenReader

pytestmark = pytest.mark.only_on("cpu")

TOOLS = {"f": {"properties": {"n": {"type": "integer"}, "s": {"anyOf": [{"type": "string"}]}}}}
CALL = '<tool_call>\n{"name": "f", "arguments": {"n": 1}}\n</tool_call>'
TAGGED = (
    "<tool_call>\n<function=f>\n<parameter=n>\n1\n</parameter>\n"
    "<parameter=s>\n2\n</parameter>\n</function>\n</tool_call>"
)


def check(make_reader, text, expected):
    rng = random.Random(0)
    for cuts in (0, 3, 3, 9, len(text)):
        reader, ends = make_reader(), [0, *sorted(rng.sample(range(len(text)), cuts)), len(text)]
        parts = [part for a, b in itertools.pairwise(ends) for part in reader.read(text[a:b])]
        merged = []
        for part in parts + reader.read("", is_last=True):
            if part.kind == "call":
                merged.append((part.name, json.loads(part.text)))
            elif merged and merged[-1][0] == part.kind:
                merged[-1] = (part.kind, merged[-1][1] + part.text)
            else:
                merged.append((part.kind, part.text))
        assert merged == expected, ends


@pytest.mark.parametrize(
    ("state", "text", "expected"),
    [
        (
            "start",
            "<think>\na\n\nb\n</think>\n\nc <d",
            [("reasoning", "a\n\nb"), ("content", "c <d")],
        ),
        ("start", "<think>\n\n</think>\n\nyes", [("content", "yes")]),
        ("start", "Use <think> tags", [("content", "Use <think> tags")]),
        ("start", "    indented\n\n  text", [("content", "    indented\n\n  text")]),
        ("reasoning", "a <tool_call></think>b", [("reasoning", "a <tool_call>"), ("content", "b")]),
        ("start", f"So:\n{CALL}\n{CALL}", [("content", "So:"), ("f", {"n": 1}), ("f", {"n": 1})]),
        ("start", TAGGED, [("f", {"n": 1, "s": "2"})]),
        ("start", '<tool_call>{"name": "f", "a', [("content", '<tool_call>{"name": "f", "a')]),
    ],
)
def test_qwen(state, text, expected):
    check(lambda: QwenReader(state, TOOLS), text, expected)


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ("<|channel|>final<|message|>to=x <|", ("content", "to=x <|")),
        ("<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}", ("f", {})),
        (' to=functions.f<|channel|>commentary json<|message|>{"n": 1}<|call|>', ("f", {"n": 1})),
    ],
)
def test_harmony(second, expected):
    text = f"<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant{second}"
    check(lambda: HarmonyReader(""), text, [("reasoning", "Hm."), expected])
