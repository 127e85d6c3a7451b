"""One GroupQueryAttention node with random inputs, and its result worked out by numpy.

The CPU provider refuses many valid cases: odd head sizes, Q and K norms, batched further prompts.
"""

from dataclasses import dataclass, field

import numpy as np

from support.compare import assert_close
from support.graph import Graph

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


@dataclass
class Attention:
    dtype: type = np.float16
    tokens: int = 1
    past: tuple = (0,)  # cached tokens of each sequence
    real_tokens: tuple | None = None  # of each sequence, in a right-padded first prompt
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

    def _required_arrays(self):
        batch, random = len(self.past), self.graph.random
        arrays = {
            name: random(batch, self.tokens, heads * self.head_size)
            for name, heads in zip(INPUTS, (self.heads, self.kv_heads, self.kv_heads), strict=False)
        }
        for name in ("past_key", "past_value"):
            cache = random(batch, self.kv_heads, self.capacity or max(self.past), self.head_size)
            for sequence, length in enumerate(self.past):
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
            is_first_prompt = self.total == self.tokens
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
        attributes |= {"do_rotary": int(self.rotary_width > 0), **self.attributes}
        results = self.graph.node("GroupQueryAttention", *operands, outputs=outputs, **attributes)
        return self.graph.model(*results)

    @staticmethod
    def _shape(name, array):
        if name.startswith("past"):
            return ["batch", array.shape[1], "past", "head_size"]
        if name in INPUTS[:3]:
            return ["batch", "tokens", array.shape[2]]
        return [f"{name}_{axis}" for axis in range(array.ndim)]

    def _new_heads(self, name, sequence):
        rows = self.arrays[name][sequence, : self.real_tokens[sequence]].astype(np.float64)
        heads = rows.reshape(len(rows), -1, self.head_size).transpose(1, 0, 2)
        if name == "value":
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
        scores[:, (age < 0) | (age >= (window if window > 0 else length))] = -np.inf

        sink = np.full(self.heads, 0.0 if self.attributes.get("smooth_softmax") == 1 else -np.inf)
        sink = self.arrays.get("head_sink", sink)[:, None, None]
        peak = np.maximum(scores.max(axis=-1, keepdims=True), sink)
        weights = np.exp(scores - peak)
        return weights / (weights.sum(axis=-1, keepdims=True) + np.exp(sink - peak))

    def expected(self, sequence):
        """The real tokens' result, and the live keys and values, of one sequence."""
        keys, values = (
            np.concatenate(
                [
                    self.arrays[f"past_{name}"][sequence, :, : self.past[sequence]],
                    self._new_heads(name, sequence),
                ],
                axis=1,
            )
            for name in ("key", "value")
        )
        kv_head = np.arange(self.heads) // (self.heads // self.kv_heads)
        query = self._new_heads("query", sequence)
        result = self._probabilities(query, keys[kv_head], sequence) @ values[kv_head]
        return result.transpose(1, 0, 2).reshape(result.shape[1], -1), keys, values

    def run(self, brolly, session, **changed_feeds):
        feeds = self.graph.feeds | changed_feeds
        if not self.shared:
            return brolly.run(session, feeds)
        result, *presents = (output.name for output in session.get_outputs())
        binding = session.io_binding()
        binding.bind_output(result)
        # A binding does not keep host arrays alive.
        caches = {name: brolly.to_device(feeds.pop(name)) for name in ("past_key", "past_value")}
        for (past, cache), present in zip(caches.items(), presents, strict=True):
            binding.bind_ortvalue_input(past, cache)
            binding.bind_ortvalue_output(present, cache)
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        with brolly.computing():
            session.run_with_iobinding(binding)
        return [output.copy() for output in binding.copy_outputs_to_cpu()]

    def compare(self, outputs):
        result, *caches = outputs
        assert result.shape == (len(self.past), self.tokens, self.heads * self.head_size)
        slots = max(self.capacity or 0, self.total)
        for sequence, real in enumerate(self.real_tokens):
            expected, *expected_caches = self.expected(sequence)
            assert_close(result[sequence, :real], expected, what=f"result of sequence {sequence}")
            for cache, live, name in zip(caches, expected_caches, ("keys", "values"), strict=True):
                assert cache.shape[2] == slots
                assert_close(cache[sequence, :, : live.shape[1]], live, what=name)

    def check(self, brolly):
        session = brolly.session(self.model())
        self.compare(self.run(brolly, session))
        return session
