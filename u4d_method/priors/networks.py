"""The pretrained networks, through transformers, on CUDA where there is one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cv2
import numpy as np
import torch

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.pretrained import load_pretrained

_MASKS_REMEDY = "Connect to the model hub, name another model or a local folder, or supply masks/<camera>/<frame>.png."
_POSE_REMEDY = "Connect to the model hub, name another model or a local folder, or supply keypoints/<camera>/*.json."
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

# DETR's checkpoints name the ResNet's weights as timm does, and the timm that nerfstudio pins is too old for
# transformers. So the backbone is transformers' own ResNet, with the weights renamed.
_TIMM_RESNET_NAMES = {
    r"model\.conv1\.": "model.embedder.embedder.convolution.",
    r"model\.bn1\.": "model.embedder.embedder.normalization.",
    **{
        rf"model\.layer{stage + 1}\.(\d+)\.{old}\.": rf"model.encoder.stages.{stage}.layers.\1.{new}."
        for stage in range(4)
        for old, new in [
            *((f"conv{i + 1}", f"layer.{i}.convolution") for i in range(3)),
            *((f"bn{i + 1}", f"layer.{i}.normalization") for i in range(3)),
            (r"downsample\.0", "shortcut.convolution"),
            (r"downsample\.1", "shortcut.normalization"),
        ]
    },
}
_RESNET_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}


def _device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _load_model(loader: Any, name: str, remedy: str, **options: Any) -> Any:
    model, report = load_pretrained(
        loader, name, remedy=remedy, use_safetensors=True, output_loading_info=True, **options
    )
    if report["missing_keys"]:
        raise InputError(f"The model {name} lacks weights that {type(model).__name__} needs. {remedy}")
    return model.eval().to(_device())


@contextmanager
def _quietly() -> Iterator[None]:
    """Checkpoints hold more than we use (SAM's video memory, batch counters), which transformers reports at length."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)


class Detector:
    """Boxes with COCO's classes."""

    LONGER_SIDE = 640
    THRESHOLD = 0.7

    @_quietly()
    def __init__(self, name: str) -> None:
        from transformers import AutoConfig, AutoImageProcessor, AutoModelForObjectDetection, ResNetConfig

        config, options = load_pretrained(AutoConfig, name, remedy=_MASKS_REMEDY), {}
        if depths := _RESNET_DEPTHS.get(getattr(getattr(config, "backbone_config", None), "backbone", "")):
            config.backbone_config = ResNetConfig.from_dict({"depths": depths, "out_features": ["stage4"]})
            options["key_mapping"] = _TIMM_RESNET_NAMES
        self.model = _load_model(AutoModelForObjectDetection, name, _MASKS_REMEDY, config=config, **options)
        self.classes = sorted(set(config.id2label.values()) - {"N/A"})
        self.model.to(memory_format=torch.channels_last)
        self.processor = load_pretrained(AutoImageProcessor, name, remedy=_MASKS_REMEDY)

    @torch.inference_mode()
    def __call__(self, image: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """Boxes [n, 4] as left, top, right, bottom, and their classes."""
        height, width = (round(side * self.LONGER_SIDE / max(image.shape[:2])) for side in image.shape[:2])
        inputs = self.processor(images=image, size={"height": height, "width": width}, return_tensors="pt")
        outputs = self.model(**inputs.to(self.model.device))
        [found] = self.processor.post_process_object_detection(outputs, self.THRESHOLD, [image.shape[:2]])
        return found["boxes"].cpu().numpy(), [self.model.config.id2label[int(label)] for label in found["labels"]]


class Segmenter:
    """SAM 2 on a crop around the prompts. At half its native size it costs a fifth, and the crop keeps the detail."""

    SIZE = 512

    @_quietly()
    def __init__(self, name: str) -> None:
        from transformers import Sam2Config, Sam2Model

        config = load_pretrained(Sam2Config, name, remedy=_MASKS_REMEDY)
        config.prompt_encoder_config.image_size = self.SIZE
        config.vision_config.backbone_feature_sizes = [[self.SIZE // stride] * 2 for stride in (4, 8, 16)]
        self.model = _load_model(Sam2Model, name, _MASKS_REMEDY, config=config)

    @torch.inference_mode()
    def __call__(self, image: np.ndarray, boxes: np.ndarray, points: list[np.ndarray]) -> np.ndarray:
        """Logits [n, height, width] for boxes [n, 4], each with points [m, 3] as x, y and 1 (on it) or 0 (off it)."""
        height, width = image.shape[:2]
        margin = 0.06 * (boxes[:, 2:] - boxes[:, :2]).max() + 4
        left, top = np.maximum(boxes[:, :2].min(0) - margin, 0).astype(int)
        right, bottom = np.minimum(boxes[:, 2:].max(0) + margin, (width, height)).astype(int)
        scale = self.SIZE / np.array([right - left, bottom - top])

        def tensor(values: np.ndarray) -> torch.Tensor:
            return torch.as_tensor(values, dtype=torch.float32, device=self.model.device)

        crop = cv2.resize(image[top:bottom, left:right], (self.SIZE, self.SIZE), interpolation=cv2.INTER_CUBIC)
        normalised = (crop / 255 - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
        embeddings = self.model.get_image_embeddings(tensor(normalised).permute(2, 0, 1)[None])
        logits = np.full((len(boxes), height, width), -np.inf, np.float32)
        for plane, box, clicks in zip(logits, boxes, points, strict=True):
            prompt = {"input_boxes": tensor((box.reshape(2, 2) - (left, top)) * scale).reshape(1, 1, 4)}
            if len(clicks):
                prompt["input_points"] = tensor((clicks[:, :2] - (left, top)) * scale)[None, None]
                prompt["input_labels"] = tensor(clicks[:, 2]).long()[None, None]
            small = self.model(image_embeddings=embeddings, multimask_output=False, **prompt).pred_masks[0, 0, 0]
            plane[top:bottom, left:right] = cv2.resize(small.cpu().numpy(), (right - left, bottom - top))
        return logits


class PoseEstimator:
    """ViTPose: COCO's 17 joints in each box."""

    @_quietly()
    def __init__(self, name: str) -> None:
        from transformers import AutoImageProcessor, VitPoseForPoseEstimation

        self.model = _load_model(VitPoseForPoseEstimation, name, _POSE_REMEDY)
        self.processor = load_pretrained(AutoImageProcessor, name, remedy=_POSE_REMEDY)

    @torch.inference_mode()
    def __call__(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """[n, 17, 3] as x, y and confidence."""
        if not len(boxes):
            return np.zeros((0, 17, 3))
        sized = [np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()]
        inputs = self.processor(image, boxes=sized, return_tensors="pt").to(self.model.device)
        coco = torch.zeros(len(boxes), dtype=torch.long, device=self.model.device)  # ViTPose+ has an expert a data set.
        [people] = self.processor.post_process_pose_estimation(self.model(**inputs, dataset_index=coco), boxes=sized)
        return np.array([np.column_stack([p["keypoints"].numpy() + 0.5, p["scores"].numpy()]) for p in people])
