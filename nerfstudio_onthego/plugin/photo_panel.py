"""A training photo beside its render, uncertainty and mask: in the viewer, and in the training logs."""

import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
import torch
from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation
from nerfstudio.utils import writer
from nerfstudio.viewer.viewer import Viewer
from nerfstudio.viewer.viewer_elements import ViewerControl
from viser import ClientHandle, GuiEvent

from nerfstudio_onthego.capture.records import Photo
from nerfstudio_onthego.core.console import say
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.report import Picture
from nerfstudio_onthego.plugin.opening_view import look_through, most_typical

if TYPE_CHECKING:
    from nerfstudio.engine.trainer import Trainer

_TILE_WIDTH = 480
_STEPS = {"Back": -1, "Next": 1, "Again": 0}


def _training_photos(pipeline: Any) -> tuple[Photo, ...]:
    return pipeline.datamanager.dataparser.capture.train


def _pictures(pipeline: Any, index: int) -> dict[str, np.ndarray]:
    from nerfstudio_onthego.plugin.inspection import inspect_photo  # It imports the models, which import this.

    training = pipeline.model.training
    try:
        seen = inspect_photo(pipeline.model.eval(), pipeline.datamanager, index)
    finally:
        pipeline.model.train(training)
    pictures = {"photo": seen.photo, "render": seen.render}
    if seen.uncertainty is not None and seen.distractors is not None:
        pictures |= {
            "uncertainty": seen.uncertainty,
            "mask": np.uint8(255) * ~seen.distractors[..., None].repeat(3, -1),
        }
    return pictures


def contact_sheet(pictures: dict[str, np.ndarray]) -> np.ndarray:
    """RGB pictures of one size, two to a row, each under its name."""
    tiles = []
    for name, picture in pictures.items():
        height = max(1, round(_TILE_WIDTH * picture.shape[0] / picture.shape[1]))
        tile = cv2.resize(picture, (_TILE_WIDTH, height), interpolation=cv2.INTER_AREA)
        tile = np.pad(tile, ((60, 4), (4, 4), (0, 0)), constant_values=28)
        tiles.append(cv2.putText(tile, name, (6, 44), cv2.FONT_HERSHEY_SIMPLEX, 1.4, (220, 220, 220), 3, cv2.LINE_AA))
    return np.vstack([np.hstack(tiles[first : first + 2]) for first in range(0, len(tiles), 2)])


def photo_logger(trainer: "Trainer") -> TrainingCallback:
    """Logs one training photo, always the same, with each evaluation image and at the last step."""
    config, pipeline = trainer.config, trainer.pipeline
    last, every = config.max_num_iterations - 1, config.steps_per_eval_image
    logged = config.is_tensorboard_enabled() or config.is_wandb_enabled() or config.is_comet_enabled()
    index = most_typical([photo.camera for photo in _training_photos(pipeline)])

    def log(step: int) -> None:
        if logged and every and (step == last or (step and step % every == 0)):
            for name, picture in _pictures(pipeline, index).items():
                writer.put_image(f"Training Photo/{name}", torch.from_numpy(picture / 255), step)

    return TrainingCallback([TrainingCallbackLocation.AFTER_TRAIN_ITERATION], log)


class PhotoPanel(ViewerControl):
    """As a public attribute of a model, it adds a picker of photos, and starts every browser at the picked one."""

    def _setup(self, viewer: Viewer) -> None:
        super()._setup(viewer)
        self._photos = _training_photos(viewer.pipeline)
        self._names = [photo.name for photo in self._photos]
        self._index = viewer.current_camera_idx = most_typical([photo.camera for photo in self._photos])
        self._wanted, gui = threading.Event(), self.viser_server.gui
        with gui.add_folder("Training photo", order=0):
            self._picker = gui.add_dropdown("Photo", self._names, self._names[self._index])
            buttons = gui.add_button_group("", list(_STEPS))
            # Markdown is code to the browser, so no file's name goes into it.
            self._sheet = gui.add_markdown("Rendering…", image_root=Path())  # viser warns without one.
        self._picker.on_update(lambda event: self._go(event, self._names.index(self._picker.value)))
        buttons.on_click(lambda event: self._go(event, (self._index + _STEPS[buttons.value]) % len(self._photos)))
        self.viser_server.on_client_connect(self._welcome)
        threading.Thread(target=self._draw_when_wanted, daemon=True).start()

    def _welcome(self, client: ClientHandle) -> None:
        look_through(client, self._photos[self._index].camera)
        client.camera.on_update(self._follow_clicks)
        self._wanted.set()

    def _go(self, event: GuiEvent, index: int) -> None:
        if event.client is not None:  # Otherwise this is the echo of our own change to the picker.
            if index != self._index:
                self.viewer.current_camera_idx = index
                look_through(event.client, self._photos[index].camera)
            self._show(index)

    def _follow_clicks(self, _: object) -> None:
        """A click on a camera's icon makes it the viewer's current one, and moves the browser there."""
        if self.viewer.current_camera_idx != self._index:
            self._show(self.viewer.current_camera_idx)

    def _show(self, index: int) -> None:
        self._index, self._picker.value = index, self._names[index]
        self._wanted.set()

    def _draw_when_wanted(self) -> None:
        """One thread draws, so that quick clicks skip the photos between."""
        assert self.viewer.train_lock
        while self._wanted.wait():
            if not hasattr(self.viewer, "train_state"):  # The run is still reading its photos.
                time.sleep(0.2)
                continue
            self._wanted.clear()
            try:
                with self.viewer.train_lock:
                    sheet = contact_sheet(_pictures(self.viewer.pipeline, self._index))
                self._sheet.content = f"![Training photo]({Picture.of(sheet, side=max(sheet.shape)).uri})"
            except InputError as error:
                say(f"error: {error}")
                self._sheet.content = "This photo cannot be shown. The terminal says why."
