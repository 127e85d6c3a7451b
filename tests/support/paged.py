"""One PagedAttention node, made of a GroupQueryAttention case whose numpy result it must give."""

from dataclasses import dataclass, field

import numpy as np

from support.attention import CONSTANTS, Attention, run_any_types
from support.graph import Graph

INPUTS = (
    *("query", "key", "value", "key_cache", "value_cache", "offsets", "past_lengths"),
    *("block_table", "cos", "sin", "slots", "head_sink", "q_norm_weight", "k_norm_weight"),
    *("k_scale", "v_scale", "metadata"),
)
CACHES = {"key": "key_cache", "value": "value_cache"}


@dataclass
class Paged:
    counts: tuple  # new tokens of each sequence
    past: tuple
    block: int = 16
    bounded: bool = True  # by attention_metadata
    slots: bool = False
    features: dict = field(default_factory=dict)  # of Attention

    def __post_init__(self):
        sizes = {"tokens": max(self.counts), "past": self.past, "real_tokens": self.counts}
        case = self.case = Attention(**sizes, **self.features)
        self.graph = Graph(case.dtype)
        self.lengths = np.add(self.past, self.counts)
        needed = -(-self.lengths // self.block)
        # Blocks come in any order, and two belong to no sequence.
        order = self.graph.rng.permutation(needed.sum() + 2)
        table = np.full((len(needed), needed.max() + 1), -1, np.int32)
        table[np.arange(table.shape[1]) < needed[:, None]] = order[2:]
        self.table = table.copy()
        arrays = self.arrays = {k: v for k, v in case.arrays.items() if k in CONSTANTS}
        arrays |= {"block_table": table, "past_lengths": np.array(self.past, np.int32)}
        arrays["offsets"] = np.cumsum([0, *self.counts], dtype=np.int32)
        for name in INPUTS[:3]:
            chunks = zip(case.arrays[name], self.counts, strict=True)
            arrays[name] = np.concatenate([rows[:count] for rows, count in chunks])
        for name, cache in CACHES.items():
            past = case.arrays[f"past_{name}"]
            shape = (len(order) * self.block, case.kv_heads, past.shape[3])
            pool = np.full(shape, 99 if case.coding else np.nan).astype(past.dtype)
            for sequence, length in enumerate(self.past):
                pool[self.slots_of(sequence)[:length]] = past[sequence, :, :length].swapaxes(0, 1)
            arrays[cache] = pool.reshape(len(order), self.block, *shape[1:])
        if self.slots:
            new = [self.slots_of(index)[past:] for index, past in enumerate(self.past)]
            arrays["slots"] = np.concatenate(new).astype(np.int32)
        if self.bounded:
            arrays["metadata"] = np.array([max(self.counts), self.lengths.max(), 0], np.int32)

    def slots_of(self, sequence):
        blocks, within = np.divmod(np.arange(self.lengths[sequence]), self.block)
        return self.table[sequence, blocks] * self.block + within

    def model(self, outputs=3, **attributes):
        """Call once, after any change to `arrays`."""
        case, arrays = self.case, dict(self.arrays)
        if case.packed:
            arrays["query"] = np.concatenate([arrays.pop(name) for name in INPUTS[:3]], axis=-1)
        operands = [
            self.graph.input(arrays[name], self._shape(name, arrays[name]), name)
            if name in arrays and name not in CONSTANTS
            else arrays.get(name)
            for name in INPUTS
        ]
        attributes |= {"num_heads": case.heads, "kv_num_heads": case.kv_heads}
        attributes |= {"do_rotary": int(case.rotary_width > 0), **case.attributes}
        attributes["is_causal"] = attributes.pop("causal", 1)
        for side, kind in zip("kv", case.coding.kinds if case.coding else (), strict=False):
            attributes[f"{side}_quant_type"] = kind
            attributes[f"{side}_cache_dtype"] = "int4" if case.coding.name == "int4" else None
        results = self.graph.node("PagedAttention", *operands, outputs=outputs, **attributes)
        return self.graph.model(*results)

    @staticmethod
    def _shape(name, array):
        declared = array.shape[1:] if name in INPUTS[:3] else ()
        return [*(f"{name}_{axis}" for axis in range(array.ndim - len(declared))), *declared]

    def run(self, brolly, session, **changed_feeds):
        return run_any_types(brolly, session, self.graph.feeds | changed_feeds)

    def compare(self, outputs):
        result, *caches = outputs
        pools = [cache.reshape(-1, *cache.shape[2:]) for cache in caches]
        untouched = np.ones(len(pools[0]), bool)
        for sequence, rows in enumerate(np.split(result, self.arrays["offsets"][1:-1])):
            slots = self.slots_of(sequence)
            untouched[slots[self.past[sequence] :]] = False
            self.case.compare_sequence(sequence, rows, [x[slots].swapaxes(0, 1) for x in pools])
        for pool, name in zip(pools, CACHES.values(), strict=True):
            before = self.arrays[name].reshape(pool.shape)
            assert pool[untouched].tobytes() == before[untouched].tobytes(), name

    def check(self, brolly):
        session = brolly.session(self.model())
        self.compare(self.run(brolly, session))
        return session
