"""Embeds each line of a text file on Ray Data, with one session a worker, and writes Parquet.

    pip install 'onnxruntime-ep-brolly[cli]' 'ray[data]' 'tokenizers>=1'
    python ray_embeddings.py lines.txt out/

Ray gives each worker one GPU and hides the others, so a worker takes the first device that it
sees. With RAY_ADDRESS set, the same program uses every GPU of that cluster, AMD's and NVIDIA's
alike; the two paths must then be on storage that all machines reach.
"""

import argparse

import numpy as np
import onnxruntime as ort
import ray
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import onnxruntime_ep_brolly as brolly


class Embedder:
    """Ray makes one for each worker, so the weights load once and serve all its batches."""

    def __init__(self, repository: str) -> None:
        tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
        tokenizer.padding = None
        self.tokenizer = tokenizer.compile()
        ort.register_execution_provider_library(brolly.get_ep_name(), brolly.get_library_path())
        device = next(d for d in ort.get_ep_devices() if d.ep_name == brolly.get_ep_name())
        options = ort.SessionOptions()
        options.add_provider_for_devices([device], {"strict": "1"})
        model = hf_hub_download(repository, "onnx/model.onnx")
        self.session = ort.InferenceSession(model, options)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        # Each batch is as wide as its longest line: a new shape costs brolly no compilation.
        lines = [self.tokenizer.encode(str(text)).ids for text in batch["text"]]
        ids, mask = np.zeros((2, len(lines), max(map(len, lines))), np.int64)
        for row, line in enumerate(lines):
            ids[row, : len(line)], mask[row, : len(line)] = line, 1
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        [states] = self.session.run(["last_hidden_state"], feeds)
        sums = (states * mask[:, :, None].astype(states.dtype)).sum(axis=1)
        return {**batch, "embedding": sums / np.linalg.norm(sums, axis=1, keepdims=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("lines")
    parser.add_argument("output")
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--workers", type=int, help="default: one a GPU, or one")
    arguments = parser.parse_args()

    ray.init(include_dashboard=False)
    gpus = int(ray.cluster_resources().get("GPU", 0))
    workers = arguments.workers or gpus or 1
    lines = ray.data.read_text(arguments.lines, encoding="utf-8-sig").repartition(4 * workers)
    embedded = lines.map_batches(
        Embedder,
        fn_constructor_args=[arguments.model],
        batch_size=arguments.batch,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=0,
        num_gpus=min(1, gpus / workers),
    )
    embedded.write_parquet(arguments.output)


if __name__ == "__main__":
    main()
