"""`ns-train u4d`."""

import shlex
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import yaml
from nerfstudio.plugins.types import MethodSpecification
from tyro.conf import Suppress

from nerfstudio_onthego.core.console import say
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import atomic_path, scratch_folder
from nerfstudio_onthego.plugin.pipeline import PipelineConfig
from nerfstudio_onthego.plugin.trainer import Trainer, TrainerConfig, checkpoint_steps
from u4d_method.plugin.datamanager import RigDataManagerConfig
from u4d_method.plugin.model import MeshModelConfig

SMALLEST_RESOLUTION = 64
_INSTANTS = "instants"
_ANY_FRAME = -987654321
"""Stands for the frame in a config that is written once: that is slow, and takes have thousands."""


@dataclass
class RigRunConfig(TrainerConfig):
    _target: type = field(default_factory=lambda: RigTrainer)
    max_num_iterations: Suppress[int] = 1
    optimizers: Suppress[dict[str, Any]] = field(default_factory=dict)

    def resolve(self) -> None:
        super().resolve()
        data = self.pipeline.datamanager
        assert isinstance(data, RigDataManagerConfig)
        settings = data.settings
        if settings.resolution < SMALLEST_RESOLUTION or settings.workers < 0:
            raise InputError(f"The resolution must be at least {SMALLEST_RESOLUTION}, and workers at least 0.")
        data.cache_dir, data.dataparser.folder = self.output_dir / "cache", self.get_base_dir() / "reconstruction"
        if checkpoint_steps(self.get_checkpoint_dir()):
            if self.load_dir == self.get_checkpoint_dir():  # Its own --load-config: there is nothing left to do.
                return
            raise InputError(f"{self.get_base_dir()} already holds a reconstruction. Choose another --timestamp.")
        for leftover in filter(Path.exists, (data.dataparser.folder, self.get_base_dir() / _INSTANTS)):
            with scratch_folder(leftover.parent) as waste:  # Of a run that was killed just before its checkpoint.
                leftover.rename(waste / leftover.name)


class RigTrainer(Trainer):
    """The work is done by the time the datamanager exists. One empty step leaves the checkpoint that commands need."""

    def train_iteration(self, step: int) -> tuple[torch.Tensor, dict[str, torch.Tensor], dict[str, torch.Tensor]]:
        return torch.zeros(()), {}, {}

    def _after_train(self) -> None:
        if not (self.base_dir / _INSTANTS).exists():
            self._write_instants(self.base_dir / _INSTANTS)
        super()._after_train()
        config = shlex.quote(str(self.base_dir / "config.yml"))
        say(f"Meshes, masks, depth and flow: u4d export --load-config {config} --output-dir DIR")

    def _write_instants(self, folder: Path) -> None:
        """A config a frame, all sharing the checkpoint, because `ns-export` has no option for time."""
        config: Any = deepcopy(self.config)
        config.pipeline.datamanager.dataparser.frame = _ANY_FRAME
        text = yaml.dump(config)
        with atomic_path(folder) as scratch:
            scratch.mkdir()
            for frame in range(self.pipeline.model.parser.reconstruction.frames):
                own = text.replace(f"frame: {_ANY_FRAME}", f"frame: {frame}")
                (scratch / f"{frame:06d}.yml").write_text(own, "utf-8")


u4d = MethodSpecification(
    config=RigRunConfig(
        method_name="u4d",
        vis="tensorboard",
        pipeline=PipelineConfig(datamanager=RigDataManagerConfig(), model=MeshModelConfig()),
    ),
    description="U4D: one labelled, tracked mesh a person, from calibrated multi-camera video.",
)
