"""What `brolly run` and `brolly explain` share: a model, where its nodes went, and its inputs."""

import argparse
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..device import find_device
from ..feeds import make_feeds
from ..model_facts import ModelFacts
from ..model_source import find_model
from ..tensors import Arrays
from .weight_format import weight_format

_LISTED_INPUTS = 6


class SingleRun:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self.device = device = find_device(*arguments.device)
        wanted = weight_format(arguments, device.is_gpu)
        self.path = find_model(arguments.model, wanted, for_gpu=device.is_gpu, file=arguments.file)
        self.facts = ModelFacts(self.path)
        self.session = device.open(self.path, threads=arguments.threads, inspected=True)
        # Counts of each operator, on brolly and elsewhere.
        self.ours: Counter[str] = Counter()
        self.others: Counter[str] = Counter()
        for part in self.session.get_provider_graph_assignment_info():
            counts = self.others if part.ep_name == "CPUExecutionProvider" else self.ours
            counts.update(node.op_type for node in part.get_nodes())

    def feeds(self) -> tuple[Arrays, list[dict[str, Any]]]:
        """The inputs, and their description."""
        given = self._arguments
        sources, sizes = given.input or [], dict(given.dim or [])
        feeds, made_up = make_feeds(self.session, self.facts, sources, sizes, given.seed)
        return feeds, [entry | {"random": entry["name"] in made_up} for entry in describe(feeds)]

    def report(self) -> dict[str, Any]:
        nodes = {"brolly": dict(self.ours.most_common()), "cpu": dict(self.others.most_common())}
        return {"model": str(self.path), "device": self.device.name, "nodes": nodes}

    def headline(self) -> str:
        ours, others = self.ours.total(), self.others.total()
        rest = f", {others} on ONNX Runtime's CPU provider" if others else ""
        return f"{self.path}: {ours} of {ours + others} nodes on {self.device.name}{rest}"


def describe(arrays: Arrays) -> list[dict[str, Any]]:
    return [{"name": n, "type": a.dtype.name, "shape": list(a.shape)} for n, a in arrays.items()]


def printable(text: str) -> str:
    """A model's names are anyone's text, and must not steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def tensor_text(entry: Mapping[str, Any]) -> str:
    return f"{printable(entry['name'])}: {entry['type']} {entry['shape']}"


def input_lines(inputs: list[dict[str, Any]]) -> list[str]:
    lines = [
        f"input  {tensor_text(entry)}{', random' if entry['random'] else ''}"
        for entry in inputs[:_LISTED_INPUTS]
    ]
    hidden = len(inputs) - len(lines)
    return [*lines, f"and {hidden} more inputs"] if hidden else lines
