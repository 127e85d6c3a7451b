"""Exports small detectors with random weights, whole: from resizing to suppression and masks.

Each NAME gives NAME.onnx, and NAME.npz with the inputs of some runs, as export.py does.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers
from torchvision.models import detection
from torchvision.models.detection import faster_rcnn, keypoint_rcnn, mask_rcnn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN

WIDTH, CLASSES, KEYPOINTS = 16, 4, 3
SIZES = {"min_size": 64, "max_size": 96}


def pyramid():
    stages = [
        torch.nn.Sequential(torch.nn.Conv2d(inputs, WIDTH, 3, 2, 1), torch.nn.ReLU())
        for inputs in (3, WIDTH, WIDTH, WIDTH, WIDTH)
    ]
    for stage in stages:
        torch.nn.init.kaiming_normal_(stage[0].weight)
    levels = {str(stage): str(stage - 1) for stage in range(1, 5)}
    return BackboneWithFPN(torch.nn.Sequential(*stages), levels, [WIDTH] * 4, WIDTH)


def r_cnn(kind, **heads):
    return kind(
        pyramid(),
        box_head=faster_rcnn.TwoMLPHead(WIDTH * 7 * 7, 32),
        box_predictor=faster_rcnn.FastRCNNPredictor(32, CLASSES),
        rpn_pre_nms_top_n_test=60,
        rpn_post_nms_top_n_test=20,
        box_detections_per_img=4,
        **SIZES,
        **heads,
    )


def retinanet():
    anchors = AnchorGenerator([[8 << level] for level in range(5)], [[1.0]] * 5)
    limits = {"score_thresh": 0, "topk_candidates": 20, "detections_per_img": 6}
    model = detection.RetinaNet(pyramid(), CLASSES, anchor_generator=anchors, **limits, **SIZES)
    # As initialised, all scores would differ only by roundings.
    for parameter in model.head.parameters():
        parameter.normal_(std=0.08)
    return model


class DeformableDetr(torch.nn.Module):
    def __init__(self):
        super().__init__()
        backbone = transformers.ResNetConfig(
            embedding_size=WIDTH, hidden_sizes=[32] * 4, depths=[1] * 4, out_indices=[2, 3, 4]
        )
        layers = {"encoder_layers": 1, "decoder_layers": 2}
        widths = {"d_model": 64, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
        config = transformers.DeformableDetrConfig(
            backbone_config=backbone, num_queries=9, disable_custom_kernels=True, **layers, **widths
        )
        self.model = transformers.DeformableDetrForObjectDetection(config)
        # The sampling offsets start out independent of the image.
        for parameter in self.parameters():
            parameter += 0.03 * torch.randn_like(parameter)

    def forward(self, images):
        result = self.model(images[0][None])
        return result.logits, result.pred_boxes


MODELS = {
    "faster_rcnn": lambda: r_cnn(detection.FasterRCNN),
    "mask_rcnn": lambda: r_cnn(
        detection.MaskRCNN,
        mask_head=mask_rcnn.MaskRCNNHeads(WIDTH, [WIDTH], 1),
        mask_predictor=mask_rcnn.MaskRCNNPredictor(WIDTH, WIDTH, CLASSES),
    ),
    "keypoint_rcnn": lambda: r_cnn(
        detection.KeypointRCNN,
        keypoint_head=keypoint_rcnn.KeypointRCNNHeads(WIDTH, [WIDTH]),
        keypoint_predictor=keypoint_rcnn.KeypointRCNNPredictor(WIDTH, KEYPOINTS),
    ),
    "retinanet": retinanet,
    "deformable_detr": DeformableDetr,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=MODELS, metavar="NAME")
    parser.add_argument("--folder", type=Path, required=True)
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    warnings.simplefilter("ignore")
    for name in arguments.names:
        torch.manual_seed(0)
        # Tracing fixes DETR's positions to one size.
        sizes = [(128, 192), (128, 192) if name == "deformable_detr" else (70, 81)]
        images = [torch.rand(3, *size) for size in sizes]
        torch.onnx.export(
            MODELS[name]().eval(),
            (images[:1],),
            arguments.folder / f"{name}.onnx",
            input_names=["image"],
            dynamic_axes={"image": {1: "height", 2: "width"}},
            opset_version=17,
            dynamo=False,
        )
        runs = {f"{run}/image": image.numpy() for run, image in enumerate(images)}
        np.savez_compressed(arguments.folder / f"{name}.npz", **runs)


if __name__ == "__main__":
    main()
