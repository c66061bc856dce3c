"""A reconstruction as nerfstudio sees it: upright, with everybody inside the box from -1 to 1."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nerfstudio.data.dataparsers.base_dataparser import DataParser, DataParserConfig, DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset
from nerfstudio.data.scene_box import SceneBox
from scipy.spatial.transform import Rotation

from nerfstudio_onthego.capture.frame import SceneFrame
from nerfstudio_onthego.core.cameras import Camera
from nerfstudio_onthego.core.console import say
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import open_image, read_rgb
from nerfstudio_onthego.plugin.cameras import to_nerfstudio
from u4d_method.export.overview import MARGIN, MEASURED_FRAMES, busiest_frame, sample_frames


@dataclass
class RigParserConfig(DataParserConfig):
    """Where the run's results are, and which instant the exporters see."""

    _target: type = field(default_factory=lambda: RigParser)
    data: Path = Path()
    folder: Path = Path()
    frame: int | None = None
    """None for the first frame with the most instances."""


class RigParser(DataParser):
    config: RigParserConfig

    def __init__(self, config: RigParserConfig) -> None:
        from u4d_method.export.reconstruction import Reconstruction

        super().__init__(config)
        self.includes_time = True
        self.reconstruction = Reconstruction(config.folder)
        scene = self.reconstruction.scene
        self.instant = busiest_frame(scene) if config.frame is None else config.frame
        if not 0 <= self.instant < scene["frames"]:
            raise InputError(f"{config.folder} has no frame {self.instant}. Choose one below {scene['frames']}.")
        rotation = Rotation.align_vectors([[0, 0, 1]], [scene["up"]])[0].as_matrix()
        joints = (
            np.concatenate([np.reshape(instance["joints"], (-1, 3)) for instance in scene["instances"]]) @ rotation.T
        )
        self.frame = SceneFrame(
            transform=np.column_stack([rotation, -(joints.min(0) + joints.max(0)) / 2]),
            scale=float(1 / (np.ptp(joints, axis=0).max() / 2 + MARGIN)),
        )

    def _generate_dataparser_outputs(self, split: str = "train", **kwargs: Any) -> DataparserOutputs:
        """For training, every camera at the instant; for evaluation, at frames from the whole take."""
        result, last = self.reconstruction, self.reconstruction.frames - 1
        views, frames = range(len(result.names)), [self.instant]
        if split != "train":
            frames = sample_frames(result.frames, MEASURED_FRAMES)
        if split == "test":
            say(f"All cameras were used to reconstruct; evaluation looks through them at {len(frames)} frames.")
        sizes = []
        for view in views:
            with open_image(result.image_path(view, 0)) as image:
                sizes.append(image.size)
        # ns-export tsdf needs images of one size, so smaller ones are padded.
        width, height = np.max(sizes, axis=0).tolist()
        shots, cameras = [(view, frame) for frame in frames for view in views], []
        if split != "train":  # An empty view would score as perfect.
            shots = [shot for shot in shots if result.answer(*shot).labels.any()] or shots
        for view, frame in shots:
            camera = result.camera(view, frame)
            lens = replace(camera.lens.resized(*sizes[view]), width=width, height=height)
            cameras.append(self.frame.camera(Camera(lens, camera.to_world)))
        placed = to_nerfstudio(cameras)
        placed.times = torch.tensor([[frame / last] for _, frame in shots])
        return DataparserOutputs(
            image_filenames=[result.image_path(*shot) for shot in shots],
            cameras=placed,
            scene_box=SceneBox(aabb=torch.tensor([[-1.0] * 3, [1.0] * 3])),
            metadata={"parser": self, "shots": shots},
            dataparser_transform=torch.tensor(self.frame.transform).float(),
            dataparser_scale=self.frame.scale,
        )


class ShotDataset(InputDataset):
    """Working-size images, each with the joint optimisation's mask of all instances."""

    def get_numpy_image(self, image_idx: int) -> np.ndarray:
        return self._padded(read_rgb(self.image_filenames[image_idx]))

    def get_metadata(self, data: dict) -> dict:
        answer = self.metadata["parser"].reconstruction.answer(*self.metadata["shots"][data["image_idx"]])
        return {"mask": torch.from_numpy(self._padded(answer.labels[..., None] > 0))}

    def _padded(self, image: np.ndarray) -> np.ndarray:
        height, width = int(self.cameras.height[0]), int(self.cameras.width[0])
        return np.pad(image, ((0, height - image.shape[0]), (0, width - image.shape[1]), (0, 0)))
