"""Exports small diffusion, speech and vision networks with random weights.

A NAME is a network and an exporter, such as unet-script17 or detr-dynamo. It gives NAME.onnx, and
NAME.npz with the inputs of two runs, as export.py does.
"""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers

sys.path.append(str(Path(__file__).parent.parent.parent / ".deps" / "published"))

LAYER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
LAYER["intermediate_size"] = 48
SIDES = {0: "batch", 2: "height", 3: "width"}


class Call(torch.nn.Module):
    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs):
        return self.function(self.model, *inputs)


# Each network comes with a function from a batch and a size to its inputs, and their dynamic axes.


def unet():
    from diffusers import UNet2DConditionModel

    model = UNet2DConditionModel(
        block_out_channels=(32, 64),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=24,
        attention_head_dim=2,
    )

    def inputs(batch, size):
        return torch.randn(batch, 4, size, 8), torch.tensor([37.0]), torch.randn(batch, 5, 24)

    return Call(model, lambda m, *x: m(*x).sample), inputs, [SIDES, {}, {0: "batch"}]


def vae_decoder():
    from diffusers import AutoencoderKL

    model = AutoencoderKL(
        block_out_channels=(32, 32),
        down_block_types=["DownEncoderBlock2D"] * 2,
        up_block_types=["UpDecoderBlock2D"] * 2,
    )
    return (
        Call(model, lambda m, x: m.decode(x).sample),
        lambda batch, size: (torch.randn(batch, 4, size, 4),),
        [SIDES],
    )


def wav2vec2():
    convolutions = {"conv_dim": [16] * 3, "conv_kernel": [10, 3, 2], "conv_stride": [5, 2, 2]}
    positions = {"num_conv_pos_embeddings": 16, "num_conv_pos_embedding_groups": 4}
    config = transformers.Wav2Vec2Config(**LAYER, **convolutions, **positions)

    def inputs(batch, size):
        lengths = 70 * size - 150 * torch.arange(batch)
        return torch.randn(batch, 70 * size), (torch.arange(70 * size) < lengths[:, None]).long()

    model = Call(transformers.Wav2Vec2ForCTC(config), lambda m, *x: m(*x).logits)
    return model, inputs, [{0: "batch", 1: "samples"}] * 2


def trocr():
    encoder = transformers.ViTConfig(**LAYER, image_size=16, patch_size=4)
    decoder = transformers.TrOCRConfig(
        vocab_size=50, d_model=32, decoder_layers=1, decoder_attention_heads=2, decoder_ffn_dim=48
    )
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(encoder, decoder)
    return (
        Call(
            transformers.VisionEncoderDecoderModel(config),
            lambda m, x, ids: m(x, decoder_input_ids=ids, use_cache=False).logits,
        ),
        lambda batch, size: (torch.randn(batch, 3, 16, 16), torch.randint(3, 50, (batch, size))),
        [{0: "batch"}, {0: "batch", 1: "tokens"}],
    )


def detr():
    backbone = transformers.ResNetConfig(
        embedding_size=16, hidden_sizes=[32] * 4, depths=[1] * 4, out_indices=[4]
    )
    widths = {"d_model": 64, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    config = transformers.DetrConfig(
        backbone_config=backbone, num_queries=9, encoder_layers=1, decoder_layers=1, **widths
    )
    return (
        Call(transformers.DetrForObjectDetection(config), lambda m, x: m(x)[:2]),
        lambda batch, size: (torch.randn(batch, 3, 16 * size, 96),),
        [SIDES],
    )


NETWORKS = {build.__name__: build for build in (unet, vae_decoder, wav2vec2, trocr, detr)}


def export(name, folder):
    network, exporter = name.split("-")
    is_dynamo = exporter.startswith("dynamo")
    torch.manual_seed(0)
    model, make_inputs, axes = NETWORKS[network]()
    # Zero biases and unit norms would hide mistakes.
    for parameter in model.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    names = [f"input{index}" for index in range(len(axes))]
    by_name = {"dynamic_axes": dict(zip(names, axes, strict=True))}
    by_place = {
        "dynamic_shapes": (tuple(dict.fromkeys(own, torch.export.Dim.AUTO) for own in axes),)
    }
    torch.onnx.export(
        model.eval(),
        make_inputs(2, 8),
        folder / f"{name}.onnx",
        input_names=names,
        opset_version=int(exporter[6:]) if exporter[6:] else None,
        dynamo=is_dynamo,
        external_data=False,
        verbose=False,
        **(by_place if is_dynamo else by_name),
    )
    runs = {
        f"{run}/{key}": value.numpy()
        for run, shape in enumerate([(2, 6), (1, 4)])
        for key, value in zip(names, make_inputs(*shape), strict=True)
    }
    np.savez_compressed(folder / f"{name}.npz", **runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", metavar="NAME")
    parser.add_argument("--folder", type=Path, required=True)
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")
    for name in arguments.names:
        export(name, arguments.folder)


if __name__ == "__main__":
    main()
