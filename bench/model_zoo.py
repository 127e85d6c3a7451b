"""Common architectures with random weights, and their export to ONNX."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

Example = tuple[torch.nn.Module, torch.Tensor]


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, takes_mask: bool = False) -> None:
        super().__init__()
        self.model, self.takes_mask = model, takes_mask

    def forward(self, x: torch.Tensor) -> Any:
        mask = {"attention_mask": (x > 0).long()} if self.takes_mask else {}
        return self.model(x, **mask)[0]


def transformer(family: str, kind: str = "Model", **settings: Any) -> torch.nn.Module:
    import transformers

    config = getattr(transformers, f"{family}Config")(**settings)
    return getattr(transformers, family + kind)(config)


def text(batch: int, tokens: int, *names: str, **settings: Any) -> Example:
    model = FirstOutput(transformer(*names, **settings), takes_mask=True)
    return model, torch.randint(5, 20000, (batch, tokens))


def image(batch: int, name: str) -> Example:
    import timm

    # Without real statistics in its norms, a random network's activations vanish or overflow.
    model = timm.create_model(name)
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1.0
            norm.weight.data.uniform_(0.3, 0.6)
    model.train()(torch.randn(4, 3, 224, 224))
    return model, torch.randn(batch, 3, 224, 224)


def deberta() -> Example:
    sizes = {"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072}
    positions = {
        "relative_attention": True,
        "position_buckets": 256,
        "pos_att_type": ["p2c", "c2p"],
    }
    return text(8, 256, "DebertaV2", num_hidden_layers=6, vocab_size=30000, **sizes, **positions)


def whisper() -> Example:
    heads = {"encoder_attention_heads": 12, "decoder_attention_heads": 12}
    model = transformer(
        "Whisper", d_model=768, encoder_layers=12, decoder_layers=1, encoder_ffn_dim=3072, **heads
    )
    return FirstOutput(model.encoder), torch.randn(1, 80, 3000)


def recurrent(kind: type[torch.nn.RNNBase]) -> Example:
    model = kind(256, 256, num_layers=2, batch_first=True, bidirectional=True)
    return FirstOutput(model), torch.randn(16, 200, 256)


MODELS: dict[str, Callable[[], Example]] = {
    "bert-b1": lambda: text(1, 128, "Bert"),
    "bert-b32": lambda: text(32, 128, "Bert"),
    "convnext-b8": lambda: image(8, "convnext_tiny"),
    "deberta-b8": deberta,
    "efficientnet-b8": lambda: image(8, "efficientnet_b0"),
    "gru-b16": lambda: recurrent(torch.nn.GRU),
    "lstm-b16": lambda: recurrent(torch.nn.LSTM),
    "modernbert-b8": lambda: text(8, 512, "ModernBert", num_hidden_layers=12),
    "resnet50-b1": lambda: image(1, "resnet50"),
    "resnet50-b32": lambda: image(32, "resnet50"),
    "resnext-b8": lambda: image(8, "resnext50_32x4d"),
    "segformer": lambda: (
        FirstOutput(transformer("Segformer", "ForSemanticSegmentation", num_labels=150)),
        torch.randn(1, 3, 512, 512),
    ),
    "swin-b8": lambda: image(8, "swin_tiny_patch4_window7_224"),
    "t5-encoder-b8": lambda: text(8, 256, "T5", "EncoderModel"),
    "vit-b8": lambda: image(8, "vit_base_patch16_224"),
    "wav2vec2-10s": lambda: (
        FirstOutput(transformer("Wav2Vec2", num_hidden_layers=6)),
        torch.randn(1, 160000),
    ),
    "whisper-small-encoder": whisper,
}
TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}


def example(name: str, precision: str) -> Example:
    """For a worker process, which this sets up for inference on one thread."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    model, x = MODELS[name]()
    return model.eval().to(TYPES[precision]), x.to(TYPES[precision]) if x.is_floating_point() else x


def narrow_filters(graph: Any) -> None:
    """The exporter leaves float32 where it folds a batch norm into a convolution of bf16."""
    import onnx_ir as ir

    bfloat = ir.DataType.BFLOAT16
    for node in graph:
        for value in node.inputs[1:] if node.op_type == "Conv" else ():
            if value and value.const_value is not None and value.const_value.dtype != bfloat:
                array = value.const_value.numpy().astype(bfloat.numpy())
                value.const_value, value.dtype = ir.tensor(array, name=value.name), bfloat


def export(name: str, precision: str, path: Path) -> None:
    """Writes the model, and beside it its input, with the suffix .pt."""
    model, x = example(name, precision)
    program = torch.onnx.export(
        model,
        (x,),
        input_names=["x"],
        output_names=["y"],
        dynamo=True,
        verbose=False,
        # Earlier opsets have no convolution in bf16.
        opset_version=22 if precision == "bf16" else None,
    )
    if precision == "bf16":
        narrow_filters(program.model.graph)
    program.save(path, external_data=True)
    torch.save(x, path.with_suffix(".pt"))
