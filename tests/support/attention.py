"""One GroupQueryAttention node with random inputs, and its result worked out by numpy.

The CPU provider refuses many valid cases: odd head sizes, Q and K norms, batched further prompts.
"""

import ctypes
from dataclasses import dataclass, field

import numpy as np
import onnxruntime as ort
from ml_dtypes import float8_e4m3fn
from onnx import helper

from support.compare import assert_close
from support.graph import Graph, element_type

INPUTS = (
    *("query", "key", "value", "past_key", "past_value", "seqlens_k", "total_sequence_length"),
    *("cos", "sin", "position_ids", "attention_bias", "head_sink", "k_scale", "v_scale"),
    *("q_norm_weight", "k_norm_weight", "query_seqlens"),
)
CONSTANTS = {"cos", "sin", "head_sink", "q_norm_weight", "k_norm_weight", "k_scale", "v_scale"}


def rotary_tables(graph, rows, width):
    angles = graph.rng.uniform(-np.pi, np.pi, (rows, width // 2))
    return np.cos(angles).astype(graph.dtype), np.sin(angles).astype(graph.dtype)


def rotate(heads, cos, sin, interleaved):
    """`heads` is [heads, tokens, size]; the tables hold one row for each token."""
    pairs = cos.shape[-1]
    first = slice(0, 2 * pairs, 2) if interleaved else slice(0, pairs)
    second = slice(1, 2 * pairs, 2) if interleaved else slice(pairs, 2 * pairs)
    result = heads.copy()
    result[..., first] = heads[..., first] * cos - heads[..., second] * sin
    result[..., second] = heads[..., second] * cos + heads[..., first] * sin
    return result


def rms_norm(values, weight, epsilon):
    return values / np.sqrt(np.mean(values**2, axis=-1, keepdims=True) + epsilon) * weight


def run_any_types(brolly, session, feeds):
    """As brolly.run, for types that ONNX Runtime cannot take from numpy or give to it."""
    values = {
        name: ort.OrtValue.ortvalue_from_numpy_with_onnx_type(
            np.require(array, requirements="C").view(f"u{array.itemsize}"),
            element_type(array.dtype),
        )
        for name, array in feeds.items()
    }
    with brolly.computing():
        results = session.run_with_ort_values(None, values)
    return [
        np.frombuffer(
            ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()),
            helper.tensor_dtype_to_np_dtype(value.element_type()),
        ).reshape(value.shape())
        for value in results
    ]


def run_in_place(brolly, session, feeds, caches):
    """`caches` are device tensors by the name of their input, and are bound as outputs too."""
    result, *presents = (output.name for output in session.get_outputs())
    binding = session.io_binding()
    binding.bind_output(result)
    for past, cache in caches.items():
        binding.bind_ortvalue_input(past, cache)
    for present, cache in zip(presents, caches.values(), strict=False):
        binding.bind_ortvalue_output(present, cache)
    for name in feeds.keys() - caches.keys():
        binding.bind_cpu_input(name, feeds[name])
    with brolly.computing():
        session.run_with_iobinding(binding)
    return [output.copy() for output in binding.copy_outputs_to_cpu()]


@dataclass(frozen=True)
class Coding:
    """How a quantised cache holds its numbers. Their scales make some of them saturate."""

    name: str  # int8, int4 or fp8
    kinds: tuple = ("PER_TENSOR", "PER_CHANNEL")  # of the keys and of the values

    def __str__(self):
        return "-".join([self.name, *self.kinds])

    def scales(self, rng, side, heads, head_size):
        shape = (heads, 1, head_size) if self.kinds[side] == "PER_CHANNEL" else (1,)
        largest = {"int8": 127, "int4": 7, "fp8": 448}[self.name]
        return (rng.uniform(2, 4, shape) / largest).astype(np.float32)

    def encode(self, numbers, scales):
        ratios = np.nan_to_num(numbers.astype(np.float64)) / scales
        if self.name == "fp8":
            return ratios.clip(-448, 448).astype(np.float32).astype(float8_e4m3fn)
        if self.name == "int8":
            return ratios.round().clip(-128, 127).astype(np.int8)
        codes = (ratios.round().clip(-8, 7) + 8).astype(np.uint8)
        return codes[..., ::2] | codes[..., 1::2] << 4

    def decode(self, codes, scales):
        if self.name == "int4":
            codes = (
                np.stack([codes & 15, codes >> 4], -1).reshape(
                    *codes.shape[:-1], 2 * codes.shape[-1]
                )
                - 8.0
            )
        return codes.astype(np.float64) * scales


@dataclass
class Attention:
    dtype: type = np.float16
    tokens: int = 1
    past: tuple = (0,)  # cached tokens of each sequence
    real_tokens: tuple | None = None  # of each sequence, in a right-padded chunk
    counted: bool = False  # query_seqlens says how many those are, and the padding holds NaN
    borrowed: bool = False  # key and value are empty, since the past holds them already
    coding: Coding | None = None
    capacity: int | None = None  # of a cache with spare slots, which hold NaN
    shared: bool = False  # past and present are one device buffer
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 64
    packed: bool = False
    rotary_width: int = 0
    position_ids: bool = False
    bias: tuple | None = None  # the first two dimensions of attention_bias
    head_sink: bool = False
    head_norms: bool = False
    attributes: dict = field(default_factory=dict)

    def __post_init__(self):
        self.graph = Graph(self.dtype)
        self.real_tokens = self.real_tokens or (self.tokens,) * len(self.past)
        self.total = max(self.past) + self.tokens
        self.arrays = self._required_arrays() | self._optional_arrays()
        if self.counted:
            self.arrays["query_seqlens"] = np.array(self.real_tokens, np.int32)
            for name in INPUTS[:3]:
                for sequence, real in enumerate(self.real_tokens):
                    self.arrays[name][sequence, real:] = np.nan
        if self.borrowed:
            self.arrays |= {name: self.arrays[name][:, :0] for name in ("key", "value")}
        for side, name in enumerate(("key", "value") if self.coding else ()):
            scales = self.coding.scales(self.graph.rng, side, self.kv_heads, self.head_size)
            self.arrays[f"{name[0]}_scale"] = scales
            self.arrays[f"past_{name}"] = self.coding.encode(self.arrays[f"past_{name}"], scales)

    def stored(self, sequence):
        """How many keys the past holds."""
        return self.past[sequence] + (self.real_tokens[sequence] if self.borrowed else 0)

    def decoded(self, name, cache):
        return self.coding.decode(cache, self.arrays[f"{name[0]}_scale"]) if self.coding else cache

    def _required_arrays(self):
        batch, random = len(self.past), self.graph.random
        arrays = {
            name: random(batch, self.tokens, heads * self.head_size)
            for name, heads in zip(INPUTS, (self.heads, self.kv_heads, self.kv_heads), strict=False)
        }
        for name in ("past_key", "past_value"):
            lengths = [self.stored(sequence) for sequence in range(batch)]
            cache = random(batch, self.kv_heads, self.capacity or max(lengths), self.head_size)
            for sequence, length in enumerate(lengths):
                cache[sequence, :, length:] = np.nan
            arrays[name] = cache
        arrays["seqlens_k"] = (np.add(self.past, self.real_tokens) - 1).astype(np.int32)
        arrays["total_sequence_length"] = np.array(self.total, np.int32)
        return arrays

    def _optional_arrays(self):
        graph, arrays = self.graph, {}
        if self.rotary_width:
            arrays["cos"], arrays["sin"] = rotary_tables(graph, self.total + 40, self.rotary_width)
        if self.position_ids:
            ids = graph.rng.integers(0, 40, (len(self.past), self.tokens))
            is_first_prompt = self.total == self.tokens and not self.counted
            arrays["position_ids"] = ids[:, :1] + np.arange(self.tokens) if is_first_prompt else ids
        if self.bias:
            arrays["attention_bias"] = graph.random(*self.bias, self.tokens, self.total, scale=2)
        if self.head_sink:
            arrays["head_sink"] = graph.random(self.heads, scale=3)
        if self.head_norms:
            for name in ("q_norm_weight", "k_norm_weight"):
                arrays[name] = 1 + graph.random(self.head_size, scale=0.3)
        return arrays

    def model(self, outputs=3):
        """Call once, after any change to `arrays`."""
        arrays = dict(self.arrays)
        if self.packed:
            arrays["query"] = np.concatenate([arrays.pop(name) for name in INPUTS[:3]], axis=-1)
        operands = [
            self.graph.input(arrays[name], self._shape(name, arrays[name]), name)
            if name in arrays and name not in CONSTANTS
            else arrays.get(name)
            for name in INPUTS
        ]
        attributes = {"num_heads": self.heads, "kv_num_heads": self.kv_heads}
        if self.coding:
            attributes |= dict(
                zip(("k_quant_type", "v_quant_type"), self.coding.kinds, strict=True)
            )
            attributes["kv_cache_bit_width"] = 4 if self.coding.name == "int4" else 8
        attributes |= {"do_rotary": int(self.rotary_width > 0), **self.attributes}
        results = self.graph.node("GroupQueryAttention", *operands, outputs=outputs, **attributes)
        return self.graph.model(*results)

    @staticmethod
    def _shape(name, array):
        if name.startswith("past"):
            return ["batch", array.shape[1], "past", "head_size"]
        if name in INPUTS[:3]:
            return ["batch", "tokens" if array.shape[1] else "none", array.shape[2]]
        return [f"{name}_{axis}" for axis in range(array.ndim)]

    def _new_heads(self, name, sequence):
        rows = self.arrays[name][sequence, : self.real_tokens[sequence]].astype(np.float64)
        heads = rows.reshape(len(rows), rows.shape[1] // self.head_size, self.head_size)
        heads = heads.transpose(1, 0, 2)
        if name == "value" or len(rows) == 0:
            return heads
        if self.head_norms:
            epsilon = self.attributes.get("qk_norm_epsilon", 1e-6)
            heads = rms_norm(heads, self.arrays[f"{name[0]}_norm_weight"], epsilon)
        if self.rotary_width:
            positions = self.past[sequence] + np.arange(len(rows))
            if self.position_ids:
                positions = self.arrays["position_ids"][sequence, : len(rows)]
            cos, sin = self.arrays["cos"][positions], self.arrays["sin"][positions]
            heads = rotate(heads, cos, sin, self.attributes.get("rotary_interleaved"))
        return heads

    def _probabilities(self, query, keys, sequence):
        scores = query @ keys.transpose(0, 2, 1)
        scores *= self.attributes.get("scale") or self.head_size**-0.5
        if cap := self.attributes.get("softcap"):
            scores = cap * np.tanh(scores / cap)
        _, tokens, length = scores.shape
        if self.bias:
            scores += self.arrays["attention_bias"][sequence % self.bias[0], :, :tokens, :length]
        age = self.past[sequence] + np.arange(tokens)[:, None] - np.arange(length)
        window = self.attributes.get("local_window_size", -1)
        is_causal = bool(self.attributes.get("causal", 1))
        scores[:, (age < 0) & is_causal | (age >= (window if window > 0 else length))] = -np.inf

        sink = np.full(self.heads, 0.0 if self.attributes.get("smooth_softmax") == 1 else -np.inf)
        sink = self.arrays.get("head_sink", sink)[:, None, None]
        peak = np.maximum(scores.max(axis=-1, keepdims=True), sink)
        weights = np.exp(scores - peak)
        return weights / (weights.sum(axis=-1, keepdims=True) + np.exp(sink - peak))

    def live_cache(self, name, sequence):
        """The keys or values of one sequence after the step, as the cache holds them."""
        past = self.arrays[f"past_{name}"][sequence, :, : self.stored(sequence)]
        new = self._new_heads(name, sequence)
        if not self.coding:
            return np.concatenate([past.astype(np.float64), new], axis=1)
        if new.size == 0:
            return past
        return np.concatenate([past, self.coding.encode(new, self.arrays[f"{name[0]}_scale"])], 1)

    def attend(self, sequence, keys, values):
        kv_head = np.arange(self.heads) // (self.heads // self.kv_heads)
        query = self._new_heads("query", sequence)
        result = self._probabilities(query, keys[kv_head], sequence) @ values[kv_head]
        return result.transpose(1, 0, 2).reshape(result.shape[1], -1)

    def compare_sequence(self, sequence, result, caches):
        """`caches` hold the live keys and values, or the last so many of them."""
        seen = []
        for cache, name in zip(caches, ("key", "value"), strict=True):
            live = self.live_cache(name, sequence)
            held = slice(live.shape[1] - cache.shape[1], None)
            if self.coding:
                # Rounding may tip a few codes, so the result is held to those that were written.
                tipped = cache.view(np.uint8) != live[:, held].view(np.uint8)
                assert tipped.sum() <= 0.002 * tipped.size, name
                live = np.concatenate([live[:, : held.start], cache], axis=1)
            else:
                assert_close(cache, live[:, held], what=name)
            seen.append(self.decoded(name, live))
        if len(result):
            assert_close(
                result, self.attend(sequence, *seen), what=f"result of sequence {sequence}"
            )

    def run(self, brolly, session, **changed_feeds):
        feeds = self.graph.feeds | changed_feeds
        if not self.shared:
            return run_any_types(brolly, session, feeds)
        caches = {name: brolly.to_device(feeds[name]) for name in ("past_key", "past_value")}
        return run_in_place(brolly, session, feeds, caches)

    def compare(self, outputs):
        result, *caches = outputs
        assert result.shape == (len(self.past), self.tokens, self.heads * self.head_size)
        slots = max(self.capacity or 0, self.total)
        for sequence, real in enumerate(self.real_tokens):
            assert [cache.shape[2] for cache in caches] == [slots] * len(caches)
            live = [cache[sequence, :, : self.past[sequence] + real] for cache in caches]
            self.compare_sequence(sequence, result[sequence, :real], live)

    def check(self, brolly):
        session = brolly.session(self.model())
        self.compare(self.run(brolly, session))
        return session
