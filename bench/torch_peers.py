"""Times BERT-base, ViT-B/16 and ResNet-50 on brolly, beside PyTorch replayed as a CUDA graph.

Both run the same random fp16 weights, with inputs and outputs on the device. A time is the host's,
from the call until the device has finished. brolly runs PyTorch's own export of the model, with a
dynamic batch, whole.

Needs torch, torchvision, transformers and onnxscript.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

MODELS = ("bert-base", "vit-b16", "resnet50")
TOKENS = 128
# Two fp16 runs of a deep model differ by a few parts in a thousand of its largest output.
TOLERANCE = 2e-2


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x)[0]


def build(name: str) -> torch.nn.Module:
    torch.manual_seed(0)
    if name == "resnet50":
        import torchvision

        # Without this, random residual blocks grow past the range of fp16.
        model = torchvision.models.resnet50(zero_init_residual=True)
        for block in model.modules():
            if isinstance(block, torchvision.models.resnet.Bottleneck):
                torch.nn.init.constant_(block.bn3.weight, 0.25)
    else:
        import transformers

        if name == "bert-base":
            model = FirstOutput(transformers.BertModel(transformers.BertConfig(), False))
        else:
            model = FirstOutput(transformers.ViTModel(transformers.ViTConfig(), False))
    return model.eval().half()


def make_input(name: str, batch: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(batch)
    if name == "bert-base":
        return torch.randint(30000, (batch, TOKENS), generator=generator)
    return torch.randn(batch, 3, 224, 224, generator=generator).half()


def export(name: str, folder: Path) -> None:
    model = build(name)
    axes = {0: "batch", 1: "tokens"} if name == "bert-base" else {0: "batch"}
    torch.onnx.export(
        model,
        (make_input(name, 2),),
        folder / f"{name}.onnx",
        input_names=["x"],
        output_names=["y"],
        dynamic_shapes=(axes,),
        dynamo=True,
        verbose=False,
    )
    # The whole model, which loads much faster than a new one is initialised.
    torch.save(model, folder / f"{name}.pt")


def milliseconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1e3


def median_milliseconds(run: Callable[[], object], repeats: int) -> float:
    times = [milliseconds(run) for _ in range(repeats + repeats // 4)]
    return statistics.median(times[-repeats:])


def time_torch(model: torch.nn.Module, x: torch.Tensor, repeats: int) -> tuple[float, Any]:
    """Without a GPU the model runs eagerly, which checks brolly's results but is no peer."""
    if not torch.cuda.is_available():
        return median_milliseconds(lambda: model(x), repeats), model(x).numpy()
    x = x.cuda()
    if x.ndim == 4:
        x = x.contiguous(memory_format=torch.channels_last)
    for _ in range(2):
        model(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = model(x)

    def replay() -> None:
        graph.replay()
        torch.cuda.synchronize()

    return median_milliseconds(replay, repeats), y.cpu().numpy()


def time_brolly(device: Any, session: Any, x: Any, like: Any, repeats: int) -> tuple[Any, ...]:
    """The first run's time, the second's, the median of later ones, and the output."""
    source = device.allocate(x.shape, x.dtype)
    source.update_inplace(x)
    result = device.allocate(like.shape, like.dtype)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", source)
    binding.bind_ortvalue_output("y", result)

    def run() -> None:
        session.run_with_iobinding(binding)

    times = milliseconds(run), milliseconds(run), median_milliseconds(run, repeats)
    return *times, result.numpy().copy()


def compare(name: str, arguments: argparse.Namespace) -> bool:
    # Exporting needs neither brolly nor ONNX Runtime.
    from onnxruntime_ep_brolly.device import find_device

    device = find_device()
    session = device.open(arguments.folder / f"{name}.onnx", whole=True)
    place = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.load(arguments.folder / f"{name}.pt", place, weights_only=False, mmap=True)
    model = model.to(memory_format=torch.channels_last)
    print(f"{name} on {device.name}, PyTorch {torch.__version__} on {place}")
    agrees = True
    for batch in arguments.batch:
        x = make_input(name, batch)
        theirs, expected = time_torch(model, x, arguments.repeats)
        first, second, ours, y = time_brolly(
            device, session, x.numpy(), expected, arguments.repeats
        )
        error = np.abs(y.astype(np.float32) - expected).max() / np.abs(expected).max()
        agrees &= bool(error <= TOLERANCE)
        print(
            f"  batch {batch:2}: brolly {ours:.3f} ms, PyTorch {theirs:.3f} ms,"
            f" ratio {ours / theirs:.2f}; first two runs {first:.2f} and {second:.2f} ms;"
            f" error {error:.1e}",
            flush=True,
        )
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where exports are kept, and reused")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--repeats", type=int, default=40)
    parser.add_argument("--export-only", action="store_true")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.models:
        if not (arguments.folder / f"{name}.pt").exists():
            export(name, arguments.folder)
    if arguments.export_only:
        return 0
    agreements = [compare(name, arguments) for name in arguments.models]
    if not all(agreements):
        print(f"An error is above {TOLERANCE}.", file=sys.stderr)
    return not all(agreements)


if __name__ == "__main__":
    sys.exit(main())
