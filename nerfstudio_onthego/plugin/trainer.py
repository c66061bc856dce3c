"""nerfstudio's trainer made fit for any device, for resuming, and for bad input. Shared by all our methods."""

import json
import signal
import sys
import threading
import time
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

from nerfstudio_onthego.core.console import say
from nerfstudio_onthego.core.errors import InputError, exit_on_input_error
from nerfstudio_onthego.core.files import atomic_path
from nerfstudio_onthego.plugin.optimizers import DecayConfig

FORMAT_VERSION = 1
LOOPBACK = "127.0.0.1"


def checkpoint_steps(folder: Path) -> list[int]:
    return sorted(int(path.stem.removeprefix("step-")) for path in folder.glob(f"step-{'[0-9]' * 9}.ckpt"))


@dataclass
class TrainerConfig(stock.TrainerConfig):
    """A run. Class paths and field names in here are part of the stored format."""

    _target: type = field(default_factory=lambda: Trainer)
    format_version: tyro.conf.Suppress[int] = FORMAT_VERSION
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
        """On loading config.yml, point at the run's newest checkpoint, whatever else lies in that folder."""
        vars(self).update(state)
        if self.format_version > FORMAT_VERSION:
            raise InputError(f"{self.get_base_dir()} was stored by a newer release. Upgrade nerfstudio-onthego.")
        if self.output_dir.is_absolute() and (steps := checkpoint_steps(self.get_checkpoint_dir())):
            self.load_dir, self.load_checkpoint = self.get_checkpoint_dir(), None
            self.load_step = steps[-1]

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
        self.resolve()
        # The device as asked for, so that a run begun on a laptop resumes on a GPU.
        with atomic_path(self.get_base_dir() / "config.yml") as scratch:
            scratch.write_text(yaml.dump(replace(self, machine=requested)), "utf-8")


class Trainer(stock.Trainer):
    config: TrainerConfig

    @exit_on_input_error()
    def setup(self, test_mode: Literal["test", "val", "inference"] = "val") -> None:
        super().setup(test_mode)
        self._interrupted = False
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
            super().train()
        finally:
            self.config.max_num_iterations = total

    def _after_step(self, step: int) -> None:
        """From the first finished step on, Ctrl-C waits for the end of a step and saves it."""
        if step == self._start_step:
            self._handle_interrupts(self._on_interrupt)
        if self._interrupted:
            self.save_checkpoint(step)
            say(f"Saved step {step}. To continue, run the same command with --load-dir {self.checkpoint_dir}")
            sys.exit(130)

    def _on_interrupt(self, *_: object) -> None:
        self._interrupted, self.training_state = True, "training"
        self._handle_interrupts(signal.default_int_handler)

    @staticmethod
    def _handle_interrupts(handler: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)

    def _after_train(self) -> None:
        self._handle_interrupts(signal.default_int_handler)
        timing = {
            "steps": self.step + 1 - self._start_step,
            "rays_per_step": self.pipeline.datamanager.get_train_rays_per_batch(),
            "seconds": time.perf_counter() - self._began,
        }
        with atomic_path(self.base_dir / "timing.json") as scratch:
            scratch.write_text(json.dumps(timing))
        super()._after_train()

    def save_checkpoint(self, step: int) -> None:
        """The last checkpoint stays whole until the new one is."""
        folder = self.checkpoint_dir
        path = folder / f"step-{step:09d}.ckpt"
        with atomic_path(path, staging=self.base_dir) as scratch:
            self.checkpoint_dir = scratch.parent
            try:
                super().save_checkpoint(step)
            except RuntimeError as error:  # torch's word for a failed write
                raise OSError("the disk is full or failing") from error
            finally:
                self.checkpoint_dir = folder
        if self.config.save_only_latest_checkpoint:
            for older in set(folder.glob("step-*.ckpt")) - {path}:
                older.unlink()
