"""Times steps of decoders on brolly, beside ONNX Runtime's CUDA provider if that is installed.

A time is the host's, in milliseconds, with inputs, cache and logits on the device. "Differ" is the
relative L2 distance between the two providers' logits. It is large for a deep mixture, in which a
rounding error can change a choice of experts. The models have random weights in int4, and stay in
FOLDER.

Needs torch with CUDA.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import peers  # isort: skip
import onnxruntime as ort
import torch

from onnxruntime_ep_brolly.model_facts import ModelFacts
from onnxruntime_ep_brolly.tensors import dtype_of, onnx_type
from onnxruntime_ep_brolly.writer import SHAPES, Format, write_random


class Step(NamedTuple):
    batch: int
    new: int
    cached: int

    def __str__(self) -> str:
        return f"batch {self.batch}, {self.new} new, {self.cached} cached"


DECODE, PREFILL = Step(1, 1, 128), Step(1, 2048, 0)


def written(folder: Path, shape: str, form: Format) -> Path:
    model = folder / f"{shape}-{form}" / "model.onnx"
    return model if model.exists() else write_random(model.parent, SHAPES[shape], form)


def operands(
    session: ort.InferenceSession, facts: ModelFacts, step: Step
) -> dict[str, torch.Tensor]:
    """The same for each session. The cache is updated in place, as in generation."""
    torch.manual_seed(0)
    length, logits = step.cached + step.new, session.get_outputs()[0]
    positions = torch.arange(step.cached, length, device="cuda")
    dtype = peers.TORCH_TYPES[onnx_type(dtype_of(logits))]
    tensors = {
        "input_ids": torch.randint(logits.shape[-1], (step.batch, step.new), device="cuda"),
        "attention_mask": torch.ones(step.batch, length, dtype=torch.int64, device="cuda"),
        "logits": torch.zeros(step.batch, 1, logits.shape[-1], dtype=dtype, device="cuda"),
    }
    for argument in session.get_inputs():
        if argument.name == "position_ids":
            tensors[argument.name] = positions.repeat(*argument.shape[:-2], step.batch, 1)
        elif cache := facts.cache_tensor(argument.name, argument.shape, dtype_of(argument)):
            values = 0.1 * torch.randn(cache.shape(step.batch, length), device="cuda")
            values = values.to(peers.TORCH_TYPES[onnx_type(cache.dtype)])
            tensors[cache.past] = tensors[cache.present] = values
    return tensors


def time_step(
    session: ort.InferenceSession, facts: ModelFacts, step: Step
) -> tuple[float, torch.Tensor]:
    """Seconds, and the logits of the first run, since later ones start from other states."""
    tensors = operands(session, facts, step)
    run = peers.bound_run(session, tensors)
    run()
    logits = tensors["logits"].clone()
    return peers.seconds(run, budget=0.3), logits


def compare(
    model: Path, steps: Sequence[Step], library: str | None = None
) -> Iterator[tuple[float, float | None, float | None]]:
    """For each step: brolly's seconds, the provider's best, and how far their logits differ."""
    facts, session = ModelFacts(model), peers.brolly_session(model, library)
    own = {step: time_step(session, facts, step) for step in steps}
    theirs: dict[Step, list[tuple[float, float]]] = {step: [] for step in steps}
    for session in peers.cuda_sessions(model):
        for step in steps:
            with peers.reported(f"The CUDA provider at {step}"):
                seconds, logits = time_step(session, facts, step)
                theirs[step].append((seconds, peers.relative_error(own[step][1], logits)))
    for step in steps:
        # Capturing a graph runs the step several times, which moves a recurrent state on. So the
        # least difference counts, whichever setting is fastest.
        times, errors = ([result[part] for result in theirs[step]] for part in (0, 1))
        yield own[step][0], min(times, default=None), min(errors, default=None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("shapes", nargs="+", choices=SHAPES)
    parser.add_argument(
        "--steps",
        nargs="+",
        default=[DECODE, PREFILL],
        type=lambda text: Step(*map(int, text.split(","))),
        metavar="BATCH,NEW,CACHED",
    )
    parser.add_argument("--dtype", choices=["float16", "bfloat16"], default="float16")
    parser.add_argument("--library", help="time this build of libbrolly.so")
    arguments = parser.parse_args()
    ort.set_default_logger_severity(4)
    print(f"| {torch.cuda.get_device_name()} | brolly | CUDA | Times as fast | Differ |")
    print("|---|---|---|---|---|")
    for shape in arguments.shapes:
        model = written(arguments.folder, shape, Format(arguments.dtype))
        with peers.reported(shape):
            results = compare(model, arguments.steps, arguments.library)
            for step, (own, peer, error) in zip(arguments.steps, results, strict=True):
                cells = f" {peer * 1e3:.3f} | {peer / own:.2f} | {error:.0e} |" if peer else ""
                print(f"| {shape}, {step} | {own * 1e3:.3f} |{cells}", flush=True)


if __name__ == "__main__":
    main()
