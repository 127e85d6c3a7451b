"""Times a decode step's attention over a paged cache, beside the same over a contiguous one.

Each graph is a stack of attention layers alone, with the heads of Llama 8B by default. The
difference is thus all that paging adds to a model's step, which `brolly bench` times.
"""

import argparse
import statistics
import time
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from onnxruntime_ep_brolly.device import Device, find_device
from onnxruntime_ep_brolly.tensors import Arrays, onnx_type


def describe(name: str, shape: tuple[int, ...], dtype: Any = np.float16) -> Any:
    return helper.make_tensor_value_info(name, onnx_type(dtype), shape)


def lengths(o: argparse.Namespace, batch: int, is_paged: bool) -> Arrays:
    """The operator's inputs from the sixth on, up to the rotary tables, in order."""
    past = np.full(batch, o.depth, np.int32)
    if not is_paged:
        return {"seqlens_k": past, "total": np.array([o.depth + 1], np.int32)}
    blocks = np.random.default_rng(0).permutation(batch * (o.depth // o.block + 1))
    table = blocks.astype(np.int32).reshape(batch, -1)
    return {"offsets": np.arange(batch + 1, dtype=np.int32), "past": past, "table": table}


def time_step(device: Device, o: argparse.Namespace, batch: int, is_paged: bool) -> float:
    """The median, in microseconds."""
    blocks = o.depth // o.block + 1
    cache = (batch, o.kv_heads, blocks * o.block, o.head_size)
    row = (batch, 1, (o.heads + 2 * o.kv_heads) * o.head_size)
    feeds = lengths(o, batch, is_paged)
    rest = [*feeds, "table_cos", "table_sin"]
    if is_paged:
        cache, row = (batch * blocks, o.block, o.kv_heads, o.head_size), (batch, row[2])
        feeds["metadata"] = np.array([1, o.depth + 1], np.int32)
        rest += [""] * 6 + ["metadata"]
    caches = [f"{kind}{layer}" for layer in range(o.layers) for kind in "kv"]
    nodes = [
        helper.make_node(
            "PagedAttention" if is_paged else "GroupQueryAttention",
            ["qkv", "", "", f"k{layer}", f"v{layer}", *rest],
            [f"y{layer}", f"k{layer}_out", f"v{layer}_out"],
            domain="com.microsoft",
            num_heads=o.heads,
            kv_num_heads=o.kv_heads,
            do_rotary=1,
        )
        for layer in range(o.layers)
    ]
    inputs = [describe("qkv", row), *(describe(name, cache) for name in caches)]
    inputs += [describe(name, x.shape, x.dtype) for name, x in feeds.items()]
    outputs = [
        helper.make_tensor_value_info(y, TensorProto.FLOAT16, None)
        for node in nodes
        for y in node.output
    ]
    table = np.ones((o.depth + 1, o.head_size // 2), np.float16)
    tables = [numpy_helper.from_array(table, f"table_{name}") for name in ("cos", "sin")]
    graph = helper.make_graph(nodes, "attention", inputs, outputs, tables)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    session = device.open(model.SerializeToString(), whole=True)

    binding, rng = session.io_binding(), np.random.default_rng(0)
    contents = {
        shape: rng.standard_normal(shape, np.float32).astype(np.float16) for shape in (row, cache)
    }
    results = {f"y{layer}": (*row[:-1], o.heads * o.head_size) for layer in range(o.layers)}
    shapes = {"qkv": row} | dict.fromkeys(caches, cache) | results
    values = {name: device.allocate(shape, np.float16) for name, shape in shapes.items()}
    for name in ["qkv", *caches]:
        values[name].update_inplace(contents[shapes[name]])
        binding.bind_ortvalue_input(name, values[name])
    for output in outputs:
        binding.bind_ortvalue_output(output.name, values[output.name.removesuffix("_out")])
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    samples = []
    for _ in range(o.steps):
        begin = time.perf_counter()
        session.run_with_iobinding(binding)
        samples.append(time.perf_counter() - begin)
    return 1e6 * statistics.median(samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 16, 64])
    sizes = {"depth": 1024, "block": 256, "layers": 32, "heads": 32, "kv-heads": 8}
    for name, default in (sizes | {"head-size": 128, "steps": 200}).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    device = find_device()
    print(device.name)
    for batch in options.batch:
        contiguous, paged = (
            time_step(device, options, batch, is_paged) for is_paged in (False, True)
        )
        print(f"batch {batch}: contiguous {contiguous:.0f} us, paged {paged:.0f} us", end="")
        print(f" ({paged - contiguous:+.0f} us a step)")


if __name__ == "__main__":
    main()
