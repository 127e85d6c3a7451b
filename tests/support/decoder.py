"""Drive a decoder step by step on brolly and on the reference, and compare as they go."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from support import reference
from support.compare import assert_close
from support.provider import require_schema

FIXTURES = Path(__file__).parent.parent / "fixtures"
FIXTURE_NAMES = sorted(path.parent.name for path in FIXTURES.glob("*/model.onnx"))
LLAMA = "llama3-cuda-int4-tuned"


def fixture_path(name):
    return FIXTURES / name / "model.onnx"


def attributes_of(node):
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


class Decoder:
    """What a model file says about its inputs, and its reference session."""

    def __init__(self, path):
        self.path = path
        model = onnx.load(path, load_external_data=False)
        graph = model.graph
        self.input_names = {value.name for value in graph.input}
        logits = next(value for value in graph.output if value.name == "logits").type.tensor_type
        self.vocabulary = logits.shape.dim[-1].dim_value
        self.dtype = helper.tensor_dtype_to_np_dtype(logits.elem_type)
        self.present_of = {}
        self.window_of = {}  # for the caches that hold only a window
        for node in graph.node:
            if node.op_type == "GroupQueryAttention":
                self._add_attention(graph, node)
        self.reference = reference.session(model, path.parent)

    def _add_attention(self, graph, node):
        attributes = attributes_of(node)
        self.present_of.update(zip(node.input[3:5], node.output[1:3], strict=True))
        if len(node.input) > reference.QUERY_NORM_INPUT:
            require_schema(node.op_type, "q_norm_weight")
        if attributes.get("sliding_window_cache"):
            require_schema(node.op_type, "sliding_window_cache")
            self.window_of.update(dict.fromkeys(node.input[3:5], attributes["local_window_size"]))

        # The file leaves the head size symbolic; the output projection reveals it.
        projection = next(other for other in graph.node if node.output[0] in other.input)
        weight = next(tensor for tensor in graph.initializer if tensor.name == projection.input[1])
        width = attributes_of(projection).get("K", weight.dims[0])
        self.kv_heads = attributes["kv_num_heads"]
        self.head_size = width // attributes["num_heads"]

    def cache(self, batch, slots, fill, dtype):
        return np.full((batch, self.kv_heads, slots, self.head_size), fill, dtype)

    def feeds(self, tokens, mask, first_positions):
        feeds = {"input_ids": tokens, "attention_mask": mask}
        if "position_ids" in self.input_names:
            feeds["position_ids"] = first_positions[:, None] + np.arange(tokens.shape[1])
        return feeds


class GrowingCache:
    """The cache lives on the host, and each run returns a longer one."""

    def __init__(self, brolly, decoder, session, batch=1):
        self.decoder = decoder
        self.session = session
        self.caches = {
            name: decoder.cache(batch, decoder.window_of.get(name, 0), 0, decoder.dtype)
            for name in decoder.present_of
        }

    def run(self, feeds):
        names = ["logits", *self.decoder.present_of.values()]
        logits, *presents = self.session.run(names, feeds | self.caches)
        self.caches = dict(zip(self.caches, presents, strict=True))
        return logits

    def read(self, name):
        return self.caches[name]


class SharedCache:
    """Past and present are one buffer on the device, whose unused slots hold NaN."""

    def __init__(self, brolly, decoder, session, batch=1, capacity=40, device=0):
        self.decoder = decoder
        self.session = session
        self.caches = {}
        for name in decoder.present_of:
            slots = decoder.window_of.get(name, capacity)
            empty = decoder.cache(batch, slots, np.nan, decoder.dtype)
            self.caches[name] = brolly.to_device(empty, device)

    def run(self, feeds):
        binding = self.session.io_binding()
        binding.bind_output("logits")
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        for name, cache in self.caches.items():
            binding.bind_ortvalue_input(name, cache)
            binding.bind_ortvalue_output(self.decoder.present_of[name], cache)
        self.session.run_with_iobinding(binding)
        return binding.get_outputs()[0].numpy().copy()

    def read(self, name):
        return self.caches[name].numpy()


class Conversation:
    """A batch of random token sequences. The reference runs each alone, without its padding."""

    def __init__(self, cache, batch=1, mask_width=None, tolerance=None, seed=0):
        self.cache = cache
        self.decoder = cache.decoder
        self.mask_width = mask_width
        self.tolerance = tolerance
        self.rng = np.random.default_rng(seed)
        self.lengths = np.zeros(batch, np.int64)
        empty = self.decoder.cache(1, 0, 0, np.float32)
        self.reference_caches = [dict.fromkeys(self.decoder.present_of, empty)] * batch

    def next_feeds(self, counts):
        tokens = self.rng.integers(0, self.decoder.vocabulary, (len(counts), max(counts)))
        lengths = self.lengths + counts
        mask = np.arange(self.mask_width or lengths.max()) < lengths[:, None]
        return self.decoder.feeds(tokens, mask.astype(np.int64), self.lengths)

    def step(self, *counts):
        """Give each sequence so many more tokens; one count stands for all."""
        counts = np.broadcast_to(counts, self.lengths.shape)
        feeds = self.next_feeds(counts)
        logits = self.cache.run(feeds)
        for sequence, count in enumerate(counts):
            expected = self._run_reference(feeds, sequence, count)
            # A model that keeps only the last logits gives a short sequence those of its padding.
            if count == max(counts) or logits.shape[1] > 1:
                what = f"logits of sequence {sequence}, {count} after {self.lengths[sequence]}"
                assert_close(logits[sequence, :count], expected, self.tolerance, what)
        self.lengths = self.lengths + counts

    def _run_reference(self, feeds, sequence, count):
        alone = {
            name: array[sequence : sequence + 1, : None if name == "attention_mask" else count]
            for name, array in feeds.items()
        }
        # Under a mask with padding, the CPU provider wants a cache as wide as the mask.
        caches = self.reference_caches[sequence]
        spare = alone["attention_mask"].shape[1] - next(iter(caches.values())).shape[2]
        padding = [(0, 0), (0, 0), (0, spare), (0, 0)]
        caches = {name: np.pad(cache, padding) for name, cache in caches.items()}
        names = ["logits", *self.decoder.present_of.values()]
        logits, *presents = self.decoder.reference.run(names, alone | caches)
        self.reference_caches[sequence] = dict(zip(caches, presents, strict=True))
        return logits[0]

    def compare_caches(self):
        for name in self.decoder.present_of:
            cache = self.cache.read(name)
            for sequence, length in enumerate(self.lengths):
                kept = min(length, self.decoder.window_of.get(name, length))
                expected = self.reference_caches[sequence][name][0, :, length - kept : length]
                assert_close(cache[sequence, :, :kept], expected, self.tolerance, name)

    def check(self, brolly, *steps):
        """Run steps, each a count or a tuple of counts, then compare the caches."""
        with brolly.computing(len(steps)):
            for counts in steps:
                self.step(*np.atleast_1d(counts))
        self.compare_caches()


def open_fixture(brolly, name):
    decoder = Decoder(fixture_path(name))
    return decoder, brolly.session(decoder.path)
