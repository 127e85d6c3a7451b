"""Times single operators on brolly, beside ONNX Runtime's CUDA provider if that is installed.

A time is the host's, in microseconds, with inputs and outputs on the device. "Limit" is the share
of the card's measured copy rate or fp16 GEMM rate, whichever binds, that brolly reaches once the
time of an empty run is taken off. "Differ" is the relative L2 distance between the two results.

Needs torch with CUDA, and onnx.
"""

import argparse
import math
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path

import peers  # isort: skip
import onnx
import onnxruntime as ort
import torch
from onnx import helper, numpy_helper
from operator_cases import AWKWARD, COMMON, Case, Fed, case, f


@dataclass
class Problem:
    model: Path
    tensors: dict[str, torch.Tensor]
    shapes: list[tuple[int, ...]]
    bytes: int


def write(case: Case, model: Path, library: str | None) -> Problem:
    names = ["" if operand is None else f"x{slot}" for slot, operand in enumerate(case.operands)]
    tensors, constants = {}, {}
    for name, operand in zip(names, case.operands, strict=True):
        if isinstance(operand, Fed):
            tensors[name] = operand.draw()
        elif operand is not None:
            constants[name] = operand() if callable(operand) else operand
    if case.op in ("Log", "Pow"):
        tensors["x0"].abs_().add_(1e-3)
    outputs = ["y", "indices"] if case.op == "TopK" else ["y"]
    graph = helper.make_graph(
        [helper.make_node(case.op, names, outputs, **case.attributes)],
        case.op,
        [
            helper.make_tensor_value_info(name, peers.ONNX_TYPES[x.dtype], x.shape)
            for name, x in tensors.items()
        ],
        [onnx.ValueInfoProto(name="y")],
        [numpy_helper.from_array(x, name) for name, x in constants.items()],
    )
    opset = helper.make_opsetid("", {"Attention": 23, "DeformConv": 19}.get(case.op, 18))
    proto = helper.make_model(graph, opset_imports=[opset], ir_version=10)
    proto = onnx.shape_inference.infer_shapes(proto, strict_mode=True)
    onnx.save(proto, model)
    y = proto.graph.output[0].type.tensor_type
    shape = [dim.dim_value for dim in y.shape.dim]
    if not all(shape):
        # The shape depends on the data.
        feeds = {name: x.cpu().numpy() for name, x in tensors.items()}
        shape = peers.brolly_session(model, library).run(["y"], feeds)[0].shape
    tensors["y"] = torch.zeros(shape, dtype=peers.TORCH_TYPES[y.elem_type], device="cuda")
    operands = tensors | constants
    sizes = {name: x.nbytes for name, x in operands.items()}
    if case.op in ("Gather", "GatherElements", "GatherND", "Slice"):
        # These need read only what they write.
        sizes["x0"] = min(sizes["x0"], sizes["y"])
    shapes = [tuple(operands[name].shape) for name in [*names, "y"] if name]
    return Problem(model, tensors, shapes, sum(sizes.values()))


def flops(op: str, shapes: list[tuple[int, ...]]) -> int:
    if op.startswith("MatMul"):
        return 2 * math.prod(shapes[-1]) * shapes[0][-1]
    if op.startswith("Conv"):
        return 2 * math.prod(shapes[-1 if op == "Conv" else 0]) * math.prod(shapes[1][1:])
    return 4 * math.prod(shapes[0]) * shapes[1][-2] if op == "Attention" else 0


def measure_limits() -> tuple[float, float]:
    """Bytes and floating-point operations a second."""
    x = torch.randn(8192, 8192, device="cuda").half()
    big = torch.zeros(2, 1 << 30, dtype=torch.uint8, device="cuda")
    copy = peers.seconds(lambda: (big[0].copy_(big[1]), torch.cuda.synchronize()))
    gemm = peers.seconds(lambda: (x @ x, torch.cuda.synchronize()))
    return big.nbytes / copy, 2 * 8192**3 / gemm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose name has one of these")
    parser.add_argument("--library", help="time this build of libbrolly.so")
    arguments = parser.parse_args()
    ort.set_default_logger_severity(4)
    torch.manual_seed(0)
    byte_rate, flop_rate = measure_limits()

    with tempfile.TemporaryDirectory() as folder:

        def time_brolly(case: Case) -> tuple[Problem, float]:
            problem = write(case, Path(folder, "case.onnx"), arguments.library)
            session = peers.brolly_session(problem.model, arguments.library)
            return problem, peers.seconds(peers.bound_run(session, problem.tensors))

        empty = time_brolly(case("Neg", "empty", f(1)))[1]
        print(
            f"{torch.cuda.get_device_name()}: {byte_rate / 1e9:.0f} GB/s, "
            f"{flop_rate / 1e12:.0f} TFLOP/s; an empty run takes {empty * 1e6:.0f} us."
        )
        for title, cases in ("Common", COMMON), ("Awkward", AWKWARD):
            print(f"\n| {title} | brolly | Limit | CUDA | Differ |\n|---|---|---|---|---|")
            ratios = []
            for one in cases:
                name = f"{one.op}, {one.label}"
                if arguments.words and not any(word in name for word in arguments.words):
                    continue
                try:
                    problem, own = time_brolly(one)
                except Exception as error:
                    print(f"| {name} | failed: {str(error)[-100:]} |")
                    continue
                least = max(problem.bytes / byte_rate, flops(one.op, problem.shapes) / flop_rate)
                row = f"| {name} | {own * 1e6:.0f} | {least / max(own - empty, least):.0%} |"
                result = problem.tensors["y"].clone()
                peer = peers.time_cuda(problem.model, problem.tensors)
                if peer:
                    ratios.append(peer / own)
                    error = peers.relative_error(result, problem.tensors["y"])
                    row += f" {peer * 1e6:.0f} | {error:.0e} |"
                print(row, flush=True)
            if ratios:
                speed = statistics.geometric_mean(ratios)
                print(f"\nbrolly's speed is {speed:.2f} of the provider's in geometric mean.")


if __name__ == "__main__":
    main()
