"""Chooses the tokens of a batch where its logits are, so that only tokens cross the bus.

A small ONNX graph follows `Edits.apply` and then `brolly_sample`: it ranks the tokens, and takes
the first whose running sum of probabilities reaches the draw. So a seed gives the same tokens here
as on the host, up to rounding. Sorting every row would be slow, so the graph ranks a shortlist. If
a row's draw may lie past that, the row runs again with all its tokens.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from .device import Device, HostBuffer
from .logit_rules import AMOUNTS, Edits
from .sampling import Sampler
from .tensors import onnx_type

if TYPE_CHECKING:
    from .writer.graph import Graph

# In place of a token.
NOT_FINITE = -1
_UNDECIDED = -2
# For rows without a top-k, and the longest that a top-k may make it for the whole batch.
_SHORTLIST = 256
_MAX_SHORTLIST = 1024
# The columns of the graph's settings. Top-k is the vocabulary's size where it is off.
_COLUMNS = ("inverse_temperature", "top_k", "top_p", "min_p", "draw")
_TOP_K = _COLUMNS.index("top_k")
_LOG_NOTHING = 4


def _edited(graph: "Graph", logits: str, dtype: str) -> str:
    """The inputs `edited` and `banned` are places among the logits of all rows."""
    from .writer.graph import value_info

    graph.inputs += [
        value_info("edited", "int64", ["edits"]),
        value_info("amounts", "float64", ["edits", len(AMOUNTS)]),
        value_info("banned", "int64", ["bans"]),
    ]
    op = graph.apply
    bias, penalty, deduction = (
        op("Gather", "amounts", graph.constant(column), axis=1) for column in range(len(AMOUNTS))
    )
    flat = op("Reshape", logits, graph.constant([-1]))
    values = op("Add", graph.cast(op("Gather", flat, "edited"), dtype, "float64"), bias)
    is_negative = op("Less", values, graph.constant(0, "float64"))
    values = op("Where", is_negative, op("Mul", values, penalty), op("Div", values, penalty))
    values, largest = op("Sub", values, deduction), float(np.finfo(dtype).max)
    limits = (graph.constant(limit, "float64") for limit in (-largest, largest))
    values = op("Where", op("IsInf", values), values, op("Clip", values, *limits))
    flat = op("ScatterElements", flat, "edited", graph.cast(values, "float64", dtype))
    never = op("Expand", graph.constant(-np.inf, dtype), op("Shape", "banned"))
    return op("Reshape", op("ScatterElements", flat, "banned", never), op("Shape", logits))


def _padded(array: NDArray[Any]) -> NDArray[Any]:
    """With rows repeated up to a power of two, since each new length would need a new plan."""
    rows = 1 << (len(array) - 1).bit_length() if len(array) else 0
    return np.concatenate((array, array[: rows - len(array)]))


def _edit_feeds(edits: Mapping[int, Edits]) -> dict[str, NDArray[Any]]:
    """`edits` is by the place of each row's first logit."""
    changing = {start: edit for start, edit in edits.items() if len(edit.tokens)}
    places = [start + edit.tokens for start, edit in changing.items()]
    amounts = [edit.amounts for edit in changing.values()]
    banned = [start + token for start, edit in edits.items() for token in edit.banned]
    return {
        "edited": _padded(np.concatenate([np.empty(0, np.int64), *places])),
        "amounts": _padded(np.concatenate([np.empty((0, len(AMOUNTS))), *amounts])),
        "banned": _padded(np.array(banned, np.int64)),
    }


def _sampling_model(vocab_size: int, dtype: str) -> bytes:
    """Sums are in float64, since each of 100,000 tokens may have a tiny share."""
    from .writer.graph import Graph, value_info

    graph = Graph("/sampling")
    graph.inputs += [
        value_info("logits", dtype, ["rows", vocab_size]),
        value_info("settings", "float64", ["rows", len(_COLUMNS)]),
        value_info("ranks", "float64", ["listed"]),
    ]
    graph.outputs.append(value_info("tokens", "int64", ["rows", 1]))
    op, last_axis = graph.apply, graph.constant([-1])
    zero, one = graph.constant(0, "float64"), graph.constant(1, "float64")
    inverse_temperature, top_k, top_p, min_p, draw = graph.split("settings", [1] * len(_COLUMNS))

    def total_of(values: str) -> str:
        return op("ReduceSum", values, last_axis)

    def column(values: str, index: int) -> str:
        return op("Gather", values, graph.constant([index]), axis=1)

    # TopK takes bfloat16 only from a later opset.
    narrow = "float32" if dtype == "bfloat16" else dtype
    logits = _edited(graph, graph.cast("logits", dtype, narrow), narrow)
    graph.node("TopK", [logits, op("Shape", "ranks")], ["listed_logits", "listed_tokens"])
    largest = graph.cast(column("listed_logits", 0), narrow, "float32")

    def weights_of(values: str) -> str:
        below = op("Sub", graph.cast(values, narrow, "float32"), largest)
        return op("Exp", op("Mul", below, graph.cast(inverse_temperature, "float64", "float32")))

    of_all = graph.cast(total_of(weights_of(logits)), "float32", "float64")
    weights = graph.cast(weights_of("listed_logits"), "float32", "float64")
    weights = op("Where", op("Less", "ranks", top_k), weights, zero)
    mass = op("CumSum", weights, graph.constant(1))
    listed_mass, last_weight = column(mass, -1), column(weights, -1)
    is_cut_short = op("Greater", top_k, graph.cast(op("Shape", "ranks"), "int64", "float64"))
    total = op("Where", is_cut_short, op("Max", of_all, listed_mass), listed_mass)

    nucleus = op("Mul", top_p, total)
    is_in_nucleus = op("Less", op("Sub", mass, weights), nucleus)
    is_kept = op("And", is_in_nucleus, op("GreaterOrEqual", weights, min_p))
    kept_mass = op("ReduceMax", op("Where", is_kept, mass, zero), last_axis)
    # Where the kept tokens may go on past the list, their mass is known only within bounds.
    is_open = op("And", is_cut_short, column(is_kept, -1))
    ends_at_nucleus = op("And", is_open, op("LessOrEqual", min_p, zero))
    least = op("Where", ends_at_nucleus, op("Max", nucleus, kept_mass), kept_mass)
    most = op("Where", is_open, op("Min", op("Add", nucleus, last_weight), total), kept_mass)

    def rank_at(kept: str) -> str:
        return total_of(op("Where", op("Less", mass, op("Mul", draw, kept)), one, zero))

    rank, last_rank = rank_at(least), op("Gather", "ranks", graph.constant([-1]))
    is_decided = op("GreaterOrEqual", op("Min", rank, last_rank), rank_at(most))
    index = graph.cast(op("Min", rank, last_rank), "float64", "int64")
    tokens = op("GatherElements", "listed_tokens", index, axis=1)
    tokens = op("Where", is_decided, tokens, graph.constant(_UNDECIDED))
    graph.node("Where", [op("IsNaN", of_all), graph.constant(NOT_FINITE), tokens], ["tokens"])
    return bytes(graph.to_model().SerializeToString())


def _gathering_model(vocab_size: int, dtype: str) -> bytes:
    from .writer.graph import Graph, value_info

    graph = Graph("/gathering")
    graph.inputs += [
        value_info("logits", dtype, ["rows", vocab_size]),
        value_info("wanted", "int64", ["count"]),
    ]
    graph.outputs.append(value_info("gathered", dtype, ["count", vocab_size]))
    graph.node("Gather", ["logits", "wanted"], ["gathered"])
    return bytes(graph.to_model().SerializeToString())


class _BoundSession:
    """A graph with one output, whose large inputs stay on the device."""

    def __init__(self, device: Device, model: bytes) -> None:
        self._place = device.place
        self._session = device.open(model, threads=1, whole=True, exact=True)
        self._output = self._session.get_outputs()[0].name
        self._binding = ort.SessionIOBinding(self._session._sess)
        self._options = ort.RunOptions()
        self._options.log_severity_level = _LOG_NOTHING

    def bind_resident(
        self, name: str, dtype: np.dtype[Any], shape: Sequence[int], address: int
    ) -> None:
        self._binding.bind_input(name, self._place, onnx_type(dtype), shape, address)

    def bind(self, feeds: Mapping[str, NDArray[Any]], into: HostBuffer, rows: int) -> None:
        # The binding only borrows the arrays.
        self._feeds = feeds
        self._result = result = into.array[:rows]
        for name, array in feeds.items():
            self._binding.bind_input(name, array)
        kind = onnx_type(result.dtype)
        self._binding.bind_output(self._output, into.place, kind, result.shape, into.address)

    def run(self) -> NDArray[Any]:
        self._session._sess.run_with_iobinding(self._binding, self._options)
        return self._result


class DeviceSampler:
    """Owns device memory at `address` for the logits of up to `rows` sequences."""

    def __init__(self, device: Device, rows: int, vocab_size: int, dtype: np.dtype[Any]) -> None:
        self._vocab_size = vocab_size
        self._dtype = dtype
        self._logits = device.allocate((rows, vocab_size), dtype)
        self.address: int = self._logits.data_ptr()
        self._gathered = device.host_buffer((rows, vocab_size), dtype)
        self._tokens = device.host_buffer((rows, 1), np.int64)
        self._ranks = device.upload(np.arange(vocab_size, dtype=np.float64))
        self._sampling = _BoundSession(device, _sampling_model(vocab_size, dtype.name))
        self._gathering = _BoundSession(device, _gathering_model(vocab_size, dtype.name))

    def _bind_logits(self, session: _BoundSession, first: int, count: int) -> None:
        address = self.address + first * self._vocab_size * self._dtype.itemsize
        session.bind_resident("logits", self._dtype, (count, self._vocab_size), address)

    def _bind(
        self, first: int, settings: NDArray[np.float64], edits: Mapping[int, Edits], listed: int
    ) -> None:
        session, count, width = self._sampling, len(settings), self._vocab_size
        feeds = _edit_feeds(
            {(row - first) * width: e for row, e in edits.items() if 0 <= row - first < count}
        )
        self._bind_logits(session, first, count)
        session.bind_resident("ranks", np.dtype(np.float64), (listed,), self._ranks.data_ptr())
        feeds["settings"] = settings
        session.bind(feeds, self._tokens, count)

    def _settings(self, sampler: Sampler) -> list[float]:
        wishes, draw = sampler.settings, sampler.draw()
        if wishes.temperature == 0:
            return [1, 1, 1, 0, draw]
        # Within these limits the inverse is finite and not 0 in float32.
        inverse = 1 / min(max(wishes.temperature, 1e-30), 1e30)
        top_k = min(wishes.top_k or self._vocab_size, self._vocab_size)
        return [inverse, top_k, wishes.top_p or 1, wishes.min_p, draw]

    def prepare(
        self, samplers: Mapping[int, Sampler], edits: Mapping[int, Edits]
    ) -> Callable[[], dict[int, int]]:
        """Does all that needs no logits, and returns the function that chooses once they are there.

        That gives a token, or NOT_FINITE, for each row that has a sampler. The logits stay as
        they are.
        """
        first = min(samplers)
        settings = np.ones((max(samplers) + 1 - first, len(_COLUMNS)))
        settings[[row - first for row in samplers]] = list(map(self._settings, samplers.values()))
        top_ks = settings[:, _TOP_K]
        is_whole = top_ks == self._vocab_size
        is_wide = (top_ks > _MAX_SHORTLIST) & ~is_whole
        needed = np.where(is_whole, np.minimum(top_ks, _SHORTLIST), np.where(is_wide, 1, top_ks))
        self._bind(first, settings, edits, int(needed.max()))

        def choose() -> dict[int, int]:
            tokens = np.where(is_wide, _UNDECIDED, self._sampling.run()[:, 0]).tolist()
            for row in samplers:
                if tokens[at := row - first] == _UNDECIDED:
                    self._bind(row, settings[at : at + 1], edits, int(top_ks[at]))
                    tokens[at] = self._sampling.run().item()
            return {row: tokens[row - first] for row in samplers}

        return choose

    def fetch(self, rows: Sequence[int]) -> NDArray[Any]:
        """The logits of those rows, in a buffer that the next call overwrites."""
        self._bind_logits(self._gathering, 0, max(rows) + 1)
        self._gathering.bind({"wanted": np.array(rows, np.int64)}, self._gathered, len(rows))
        logits = self._gathering.run()
        return logits.astype(np.float32) if logits.dtype.name == "bfloat16" else logits
