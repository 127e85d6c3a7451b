"""What `brolly run` and `brolly explain` share: a model, where its nodes went, and its inputs."""

import argparse
from collections.abc import Mapping
from typing import Any

from ..device import find_device
from ..feeds import InputWishes, make_feeds
from ..graph_walk import count_nodes
from ..model_facts import ModelFacts
from ..model_source import find_model
from ..tensors import Arrays
from .text import printable
from .weight_format import weight_format

_LISTED_INPUTS = 6


class SingleRun:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self.device = device = find_device(*arguments.device)
        wanted = weight_format(arguments, device.is_gpu)
        self.path = find_model(
            arguments.model, wanted, device=device, file=arguments.file, any_graph=True
        )
        self.facts = ModelFacts(self.path)
        self.session = device.open(self.path, threads=arguments.threads, inspected=True)
        # Counts of each operator, on brolly and elsewhere.
        self.ours, self.others = count_nodes(self.session, self.facts)

    def feeds(self) -> tuple[Arrays, list[dict[str, Any]]]:
        """The inputs, and their description."""
        return make_feeds(self.session, self.facts, input_wishes(self._arguments))

    def report(self) -> dict[str, Any]:
        nodes = {"brolly": dict(self.ours.most_common()), "cpu": dict(self.others.most_common())}
        return {"model": str(self.path), "device": self.device.name, "nodes": nodes}

    def headline(self) -> str:
        ours, others = self.ours.total(), self.others.total()
        rest = f", {others} on ONNX Runtime's CPU provider" if others else ""
        return f"{self.path}: {ours} of {ours + others} nodes on {self.device.name}{rest}"


def input_wishes(arguments: argparse.Namespace) -> InputWishes:
    sizes, shapes = dict(arguments.dim or []), dict(arguments.shape or [])
    return InputWishes(arguments.input or [], sizes, shapes, arguments.seed)


def tensor_text(entry: Mapping[str, Any]) -> str:
    return f"{printable(entry['name'])}: {entry['type']} {entry['shape']}"


def input_lines(inputs: list[dict[str, Any]]) -> list[str]:
    lines = [
        f"input  {tensor_text(entry)}{', random' if entry['random'] else ''}"
        for entry in inputs[:_LISTED_INPUTS]
    ]
    hidden = len(inputs) - len(lines)
    return [*lines, f"and {hidden} more inputs"] if hidden else lines
