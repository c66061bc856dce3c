"""nerfstudio's trainer made fit for any device, for resuming, and for bad input. Shared by all our methods."""

import json
import os
import shlex
import sys
import time
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import torch
import tyro
import yaml
from nerfstudio.configs.base_config import LoggingConfig, ViewerConfig
from nerfstudio.engine import trainer as stock
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.utils import writer

from nerfstudio_onthego.core.console import say
from nerfstudio_onthego.core.errors import InputError, exit_on_input_error, report_full_disk
from nerfstudio_onthego.core.files import atomic_path, sweep
from nerfstudio_onthego.plugin.interruptions import StopSignals, quiet_full_disk_in_threads
from nerfstudio_onthego.plugin.moved import config_being_loaded, follow
from nerfstudio_onthego.plugin.optimizers import DecayConfig

FORMAT_VERSION = 1
LOOPBACK = "127.0.0.1"
_NEXT_CONFIG = ".next-config.yml"
"""The config of a run that takes over an earlier one's folder, until it has a checkpoint of its own."""


def checkpoint_steps(folder: Path) -> list[int]:
    return sorted(int(path.stem.removeprefix("step-")) for path in folder.glob(f"step-{'[0-9]' * 9}.ckpt"))


@dataclass
class TrainerConfig(stock.TrainerConfig):
    """A run. Class paths and field names in here are part of the stored format."""

    _target: type = field(default_factory=lambda: Trainer)
    format_version: tyro.conf.Suppress[int] = FORMAT_VERSION
    moved_to: tyro.conf.Suppress[Path | None] = None
    """The run's folder, once that is no longer where it was begun."""
    vis: Literal[
        "viewer", "wandb", "tensorboard", "comet", "viewer+wandb", "viewer+tensorboard", "viewer+comet", "viewer_legacy"
    ] = "viewer+tensorboard"
    """Which visualizer to use."""
    viewer: ViewerConfig = field(
        default_factory=lambda: ViewerConfig(websocket_host=LOOPBACK, quit_on_train_completion=True)
    )
    """Viewer configuration"""
    logging: LoggingConfig = field(default_factory=lambda: LoggingConfig(steps_per_log=50, profiler="none"))
    """Logging configuration"""
    steps_per_eval_batch: tyro.conf.Suppress[int] = 0
    steps_per_eval_all_images: int = 0
    """Number of steps between evaluations of all test images; 0 for never."""

    def __setattr__(self, name: str, value: Any) -> None:
        # ns-viewer assigns its own settings, whose default is every interface, with no login.
        if name == "viewer" and "viewer" in vars(self):
            asked = any(word.replace("_", "-").startswith("--viewer.websocket-host") for word in sys.argv)
            value = value if asked or value.websocket_host != "0.0.0.0" else replace(value, websocket_host=LOOPBACK)
        super().__setattr__(name, value)

    @exit_on_input_error()
    def __setstate__(self, state: dict[str, Any]) -> None:
        """On loading config.yml, point at the run in which it lies, and there at the newest checkpoint."""
        vars(self).update(state)
        if self.format_version > FORMAT_VERSION:
            raise InputError(f"{self.get_base_dir()} was stored by a newer release. Upgrade nerfstudio-onthego.")
        if not self.output_dir.is_absolute():
            return
        if path := config_being_loaded():
            runs = (folder for folder in path.parents[:2] if checkpoint_steps(folder / self.relative_model_dir))
            if (run := next(runs, None)) and run != self.get_base_dir().resolve():
                follow(self, run)
        if steps := checkpoint_steps(self.get_checkpoint_dir()):
            self.load_dir, self.load_checkpoint = self.get_checkpoint_dir(), None
            self.load_step = steps[-1]

    def get_base_dir(self) -> Path:
        return self.moved_to or super().get_base_dir()

    def resolve(self) -> None:
        """Settle what depends on the machine and the input, so that config.yml holds it. Subclasses add to this."""
        if self.machine.num_devices * self.machine.num_machines != 1 or self.machine.device_type == "mps":
            raise InputError(f"{self.method_name} trains on a CPU or on one CUDA device. Drop the --machine flags.")
        if not torch.cuda.is_available():
            self.machine.device_type = "cpu"
        datamanager = self.pipeline.datamanager
        if datamanager.data is None:
            raise InputError(f"{self.method_name} has no input. Pass it with --data.")
        # With `data` set, the viewer would save camera paths into the input.
        self.data, datamanager.data, self.output_dir = None, datamanager.data.resolve(), self.output_dir.resolve()
        if self.load_dir:
            steps = checkpoint_steps(self.load_dir)
            if not steps or self.load_step not in (None, *steps):
                raise InputError(f"{self.load_dir} has no such checkpoint. Name a run's nerfstudio_models folder.")
            self.load_dir = self.load_dir.resolve()
            self.load_step = steps[-1] if self.load_step is None else self.load_step

    def print_to_terminal(self) -> None:
        """Hundreds of lines that config.yml also holds would bury what the user needs to read."""

    @exit_on_input_error()
    def save_config(self) -> None:
        requested = replace(self.machine)
        sweep(self.output_dir / "cache", depth=2)
        self.resolve()
        sweep(self.get_base_dir().parent, depth=1)  # Not earlier: the folder is named after the resolved input.
        # The device as asked for, so that a run begun on a laptop resumes on a GPU.
        text = yaml.dump(replace(self, machine=requested))
        folder = self.get_checkpoint_dir()
        source = self.load_dir or (self.load_checkpoint and self.load_checkpoint.resolve().parent)
        replaces_a_run = checkpoint_steps(folder) and source != folder.resolve()
        with atomic_path(self.get_base_dir() / (_NEXT_CONFIG if replaces_a_run else "config.yml")) as scratch:
            scratch.write_text(text, "utf-8")
        if not replaces_a_run:
            (self.get_base_dir() / _NEXT_CONFIG).unlink(missing_ok=True)


class Trainer(stock.Trainer):
    config: TrainerConfig

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # torch warns of how nerfstudio's trainer and writer call it, which no user can change.
        warnings.filterwarnings("ignore", module=r"nerfstudio\.(engine|utils\.writer)")
        super().__init__(*args, **kwargs)

    @exit_on_input_error()
    def setup(self, test_mode: Literal["test", "val", "inference"] = "val") -> None:
        # nerfstudio keeps these for the process, so a second run would also write into the first one's log.
        writer.EVENT_WRITERS.clear()
        writer.EVENT_STORAGE.clear()
        quiet_full_disk_in_threads()
        with report_full_disk(self.base_dir):
            super().setup(test_mode)
        self._stop = StopSignals(on_signal=self._wake)
        self.callbacks.append(TrainingCallback([TrainingCallbackLocation.AFTER_TRAIN_ITERATION], self._after_step))

    def setup_optimizers(self) -> Optimizers:
        for group in self.config.optimizers.values():
            if isinstance(group["scheduler"], DecayConfig):
                group["scheduler"].steps = self.config.max_num_iterations
        return super().setup_optimizers()

    def _load_checkpoint(self) -> None:
        try:
            super()._load_checkpoint()
        except Exception as error:  # torch reports a damaged file with half a dozen types
            source = self.config.load_dir or self.config.load_checkpoint
            raise InputError(f"{source} cannot be resumed ({str(error)[:200]}). Check its method and data.") from error

    @exit_on_input_error()
    def train(self) -> None:
        """`max_num_iterations` counts from the run's first step, not from the resumed one."""
        total = self.config.max_num_iterations
        self.step, self._began = max(0, self._start_step - 1), time.perf_counter()
        self.config.max_num_iterations = max(0, total - self._start_step)
        try:
            with report_full_disk(self.base_dir):
                super().train()
        finally:
            self.config.max_num_iterations = total
            self._stop.release()

    def _after_step(self, step: int) -> None:
        """From the first finished step on, Ctrl-C and SIGTERM wait for the end of a step and save it."""
        if step == self._start_step:
            self._stop.hold()
        if self._stop.received:
            self.save_checkpoint(step)
            command = f"ns-train {self.config.method_name} --load-config {shlex.quote(f'{self.base_dir}/config.yml')}"
            say(f"Saved step {step}. To continue: {command}")
            sys.exit(128 + self._stop.received)

    def _wake(self) -> None:
        """A run that is paused in the viewer would never reach the end of a step."""
        self.training_state = "training"

    def _after_train(self) -> None:
        timing = {
            "steps": self.step + 1 - self._start_step,
            "rays_per_step": self.pipeline.datamanager.get_train_rays_per_batch(),
            "seconds": time.perf_counter() - self._began,
        }
        with atomic_path(self.base_dir / "timing.json") as scratch:
            scratch.write_text(json.dumps(timing))
        super()._after_train()
        if self._stop.received:
            sys.exit(128 + self._stop.received)

    def save_checkpoint(self, step: int) -> None:
        """The last checkpoint stays whole until the new one is, and never lies beside another run's config."""
        folder, next_config = self.checkpoint_dir, self.base_dir / _NEXT_CONFIG
        path = folder / f"step-{step:09d}.ckpt"
        with atomic_path(path, staging=self.base_dir) as scratch:
            self.checkpoint_dir = scratch.parent
            try:
                super().save_checkpoint(step)
            except RuntimeError as error:  # torch's word for a failed write
                raise OSError("the disk is full or failing") from error
            finally:
                self.checkpoint_dir = folder
            with scratch.open("ab") as stream:  # After a power cut, the rename could be on the disk without the data.
                os.fsync(stream.fileno())
            if next_config.exists():
                _remove_checkpoints(folder)
                next_config.replace(self.base_dir / "config.yml")
        if self.config.save_only_latest_checkpoint:
            _remove_checkpoints(folder, but=path)
        if self.training_state == "completed":
            self._stop.release()


def _remove_checkpoints(folder: Path, *, but: Path | None = None) -> None:
    for path in set(folder.glob("step-*.ckpt")) - {but}:
        path.unlink()
