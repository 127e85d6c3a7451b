"""Compares a model's results on a device with the CPU provider's, and finds where they part."""

import bisect
import graphlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from . import tensors
from .device import Device
from .external_data import without_hub_links
from .graph_walk import values_read
from .model_facts import load_model


def error_of(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The largest difference over the largest magnitude; infinite if something else differs."""
    if actual.shape != expected.shape:
        return math.inf
    if not tensors.is_float(actual.dtype):
        return 0.0 if np.array_equal(actual, expected) else math.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    difference = float(np.abs(actual[finite] - expected[finite]).max(initial=0))
    return difference / max(float(np.abs(expected[finite]).max(initial=0)), 1e-30)


def _in_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """ONNX asks for producers first, but ONNX Runtime also takes files that disobey."""
    makers = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {
        index: {makers[name] for name in values_read(node) if name in makers} - {index}
        for index, node in enumerate(nodes)
    }
    if all(need < index for index in needs for need in needs[index]):
        return list(nodes)
    return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]


class _Prefixes:
    """Runs a model's first nodes. Unlike making every value an output, that keeps their fusions."""

    def __init__(self, path: Path, device: Device, feeds: tensors.Arrays) -> None:
        source, self._folder = without_hub_links(path) or (None, path.absolute().parent)
        self._model = onnx.load_from_string(source) if source else load_model(path)
        self._devices, self._feeds = (device, Device()), feeds
        self.nodes = _in_order(self._model.graph.node)
        self._results = {value.name for value in self._model.graph.output}

    def errors(self, count: int) -> dict[str, float]:
        """Of the values that those nodes hand on to the rest."""
        needed = self._results.union(*map(values_read, self.nodes[count:]))
        made = [name for node in self.nodes[:count] for name in node.output if name in needed]
        if not made:
            return {}
        graph = self._model.graph
        del graph.node[:], graph.output[:]
        graph.node.extend(self.nodes[:count])
        graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, made))
        source, results = self._model.SerializeToString(), []
        for device in self._devices:
            session = device.open(source, inspected=True, data_folder=self._folder)
            names = [out.name for out in session.get_outputs() if tensors.is_numeric(out)]
            results.append(tensors.run_session(session, self._feeds, names) if names else {})
        ours, theirs = results
        return {name: error_of(ours[name], theirs[name]) for name in ours}


def first_difference(
    path: Path, device: Device, feeds: tensors.Arrays, tolerance: float
) -> dict[str, Any] | None:
    """The node with which the model's beginning starts to differ, found by bisection."""
    prefixes = _Prefixes(path, device, feeds)
    found: dict[int, tuple[float, str]] = {}

    def differs(index: int) -> bool:
        errors = prefixes.errors(index + 1)
        found[index] = max(((error, name) for name, error in errors.items()), default=(0, ""))
        return found[index][0] > tolerance

    index = bisect.bisect_left(range(len(prefixes.nodes)), True, key=differs)
    if index == len(prefixes.nodes):
        return None
    node, (error, value) = prefixes.nodes[index], found[index]
    finite = error if error < math.inf else None
    return {"op_type": node.op_type, "node": node.name, "value": value, "error": finite}
