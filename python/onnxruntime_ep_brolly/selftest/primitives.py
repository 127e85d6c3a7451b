"""The primitives of a decoder, each as a small model."""

import functools
from typing import Any

import numpy as np

from ..writer.weights import Format
from .model import Build, Model


def _map(m: Model) -> list[str]:
    x = m.apply("Add", m.input(3, 5, 67), m.input(67))
    silu = m.apply("Mul", x, m.apply("Sigmoid", x))
    return [silu, m.apply("Tanh", m.apply("Gelu", x, approximate="tanh"))]


def _copy(m: Model) -> list[str]:
    x = m.apply("Transpose", m.input(3, 37, 10), perm=[1, 0, 2])
    m.node("Split", [x, m.constant([3, 7])], ["left", "right"], axis=-1)
    return ["left", m.apply("Reshape", "right", m.constant([0, -1]))]


def _gather(m: Model) -> list[str]:
    return [m.apply("Gather", m.weight(20, 72), m.feed(np.array([[3, 19, 0, -2]])))]


def _quantized_gather(m: Model) -> list[str]:
    table, *rest = m.quantized(20, 128, Format(zero_points=True), flat=True)
    ids = m.feed(np.array([[3, 19, 0]]))
    return [m.apply("GatherBlockQuantized", table, ids, *rest, bits=4, block_size=32)]


def _reduce(m: Model) -> list[str]:
    return [m.apply("ReduceSum", m.input(3, 301), m.constant([1]), keepdims=0)]


def _norm(m: Model) -> list[str]:
    x = m.apply("SimplifiedLayerNormalization", m.input(1, 3, 200), m.weight(200), axis=-1)
    inputs = [x, m.input(1, 3, 200), m.weight(200)]
    m.node("SkipSimplifiedLayerNormalization", inputs, ["y", "", "", "sum"], epsilon=1e-5)
    return ["y", "sum"]


def _gated_norm(m: Model) -> list[str]:
    return [m.apply("GatedRMSNorm", m.input(1, 3, 96), m.weight(48), m.input(1, 3, 96))]


def _rotary(m: Model) -> list[str]:
    positions = m.feed(np.array([[4, 5, 6]]))
    return [m.apply("RotaryEmbedding", m.input(1, 3, 64), positions, *m.rotary_tables(8, 16))]


def _half_rotation(m: Model) -> list[str]:
    x = m.input(2, 3, 32)
    m.node("Split", [x, m.constant([16, 16])], ["low", "high"], axis=-1)
    turned = m.apply("Concat", m.apply("Neg", "high"), "low", axis=-1)
    terms = [m.apply("Mul", factor, m.input(3, 32)) for factor in (x, turned)]
    return [m.apply("Add", *terms)]


def _product(m: Model, form: Format, tokens: int) -> list[str]:
    rows, columns = 40, 256
    x = m.input(1, tokens, columns)
    if form.bits is None:
        return [m.apply("MatMul", x, m.weight(columns, rows))]
    attributes = {"K": columns, "N": rows, "bits": form.bits, "block_size": form.block}
    return [m.apply("MatMulNBits", x, *m.quantized(rows, columns, form), **attributes)]


def _attention(m: Model, past: int, tokens: int, head_size: int, **attributes: Any) -> list[str]:
    heads, kv_heads, total = 4, 2, past + tokens
    inputs = [m.input(1, tokens, (heads + 2 * kv_heads) * head_size), "", ""]
    # With a fixed past length, ONNX Runtime infers the same for the present and then warns.
    cache_shape: list[int | str] = [1, kv_heads, "past", head_size]
    inputs += [m.feed(m.normal(1, kv_heads, past, head_size), cache_shape) for _ in range(2)]
    inputs += [m.feed(np.array([total - 1], np.int32)), m.feed(np.array(total, np.int32))]
    inputs += m.rotary_tables(total, head_size // 2)
    outputs = ["attended", "keys", "values"]
    attributes |= {"num_heads": heads, "kv_num_heads": kv_heads, "do_rotary": 1}
    m.node("GroupQueryAttention", inputs, outputs, **attributes)
    return outputs


def _paged_attention(m: Model, tokens: int) -> list[str]:
    """One sequence, whose four blocks lie in reverse order."""
    past, attributes = 64 - tokens, {"num_heads": 4, "kv_num_heads": 2}
    query, key, value = (m.normal(tokens, heads * 64) for heads in (4, 2, 2))
    pools = [m.normal(4, 16, 2, 64) for _ in range(2)]

    def numbers(*values: Any) -> list[str]:
        return [m.feed(np.array(each, np.int32)) for each in values]

    if m.is_reference:
        inputs = [m.feed(rows[None]) for rows in (query, key, value)]
        for pool in pools:
            cache = pool[::-1].reshape(1, 64, 2, 64)[:, :past].swapaxes(1, 2)
            inputs.append(m.feed(cache.copy(), [1, 2, "past", 64]))
        m.node("GroupQueryAttention", inputs + numbers([63], 64), ["y", "k", "v"], **attributes)
        return [m.apply("Squeeze", "y", m.constant([0]))]
    inputs = [m.feed(array) for array in (query, key, value, *pools)]
    inputs += numbers([0, tokens], [past], [[3, 2, 1, 0]])
    if tokens == 1:
        inputs += [""] * 8 + numbers([tokens, 64, 0])
    m.node("PagedAttention", inputs, ["y", "k", "v"], **attributes)
    return ["y"]


def _packed_attention(m: Model) -> list[str]:
    operands = [m.normal(2, 19, 128) for _ in range(3)]
    if m.is_reference:
        attended = m.apply("MultiHeadAttention", *map(m.feed, operands), num_heads=2)
        return [m.apply("Reshape", attended, m.constant([38, 128]))]
    inputs = [m.feed(operand.reshape(38, 128)) for operand in operands]
    places = np.arange(38, dtype=np.int32).reshape(2, 19), np.array([0, 19, 38], np.int32)
    return [m.apply("PackedMultiHeadAttention", *inputs, "", *map(m.feed, places), num_heads=2)]


_FORMATS = {
    "int4": Format(),
    "int4-zero-points": Format(block=128, zero_points=True),
    "int8": Format(bits=8),
    "float": Format(bits=None),
}
# Each of these counts of tokens gets a different kernel.
_REGIMES = {"decode": 1, "batch": 5, "prefill": 70}

BUILDS: dict[str, Build] = {
    "map": _map,
    "copy": _copy,
    "gather.plain": _gather,
    "gather.quantized": _quantized_gather,
    "reduce": _reduce,
    "norm": _norm,
    "gated-norm": _gated_norm,
    "rotary": _rotary,
    "rotary.spelt-out": _half_rotation,
    **{
        f"product.{name}.{regime}": functools.partial(_product, form=form, tokens=tokens)
        for name, form in _FORMATS.items()
        for regime, tokens in _REGIMES.items()
    },
    "attention.decode": lambda m: _attention(m, past=9, tokens=1, head_size=64),
    "attention.decode-long": lambda m: _attention(m, past=300, tokens=1, head_size=128),
    "attention.prefill": lambda m: _attention(m, past=0, tokens=35, head_size=64),
    "attention.continued": lambda m: _attention(m, past=40, tokens=18, head_size=128),
    "attention.window": lambda m: _attention(m, 20, 5, 32, local_window_size=7, softcap=2.0),
    "attention.paged.decode": lambda m: _paged_attention(m, tokens=1),
    "attention.paged.prefill": lambda m: _paged_attention(m, tokens=35),
    "attention.packed": _packed_attention,
}
