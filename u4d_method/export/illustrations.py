"""The report's pictures, as RGB bytes."""

import cv2
import numpy as np

from nerfstudio_onthego.core.images import read_rgb
from u4d_method.export.agreement import drawn_labels
from u4d_method.export.colours import as_bytes, palette
from u4d_method.export.framing import orbiting
from u4d_method.export.render import Colouring, Renderer
from u4d_method.rig.pictures import Window, window
from u4d_method.rig.projection import resized

STEPS = 36
"""Pictures in an animation."""
_SIDE = 360
_GREY = 0.4
"""Both dark and light clothes stand out against it."""
_PALETTE = as_bytes(np.array([palette(index) for index in range(256)]))
_MASK_ONLY, _MESH_ONLY, _ANOTHER = (255, 60, 60), (60, 140, 255), (255, 230, 0)


def turntable(renderer: Renderer, frames: list[int], by: Colouring, *, turns: float) -> list[np.ndarray]:
    """A picture for each of `frames`, from a camera that circles all of them."""
    samples = (renderer.at(frame).mesh.vertices[::16].copy() for frame in set(frames))
    points, pictures = np.concatenate(list(samples)), []
    for step, frame in enumerate(frames):
        camera = orbiting(renderer.reconstruction, points, turns * step / len(frames), side=_SIDE, margin=0.02)
        tableau = renderer.at(frame)
        pictures.append(as_bytes(tableau.picture(tableau.seen_by(camera), by, camera.centre, _GREY)))
    return pictures


def _square_round(mask: np.ndarray) -> Window:
    """As square as the picture allows."""
    box = window(mask, max(mask.shape) // 32) if mask.any() else np.s_[0 : mask.shape[0], 0 : mask.shape[1]]
    side = max(span.stop - span.start for span in box)
    starts = ((span.start + span.stop - side) // 2 for span in box)
    top, left = (max(min(start, size - side), 0) for start, size in zip(starts, mask.shape, strict=True))
    return np.s_[top : top + side, left : left + side]


class Shot:
    """One camera in one frame, cropped to the instances."""

    def __init__(self, renderer: Renderer, view: int, frame: int) -> None:
        self.tableau, reconstruction = renderer.at(frame), renderer.reconstruction
        self.photo = read_rgb(reconstruction.image_path(view, frame))
        self.masked = reconstruction.answer(view, frame).labels
        self.drawn = drawn_labels(self.tableau, view, self.masked.shape)
        self.camera = resized(reconstruction.camera(view, frame), self.masked.shape)
        self.box = _square_round((self.masked | self.drawn) > 0)

    def overlay(self) -> np.ndarray:
        """The photo with each mask tinted and outlined."""
        photo, labels = self.photo[self.box], self.masked[self.box]
        tinted = cv2.addWeighted(photo, 0.65, _PALETTE[labels], 0.35, 0)
        outline = cv2.erode(labels, np.ones((3, 3), np.uint8), iterations=1 + max(labels.shape) // 400) != labels
        tinted[outline] = _PALETTE[labels[outline]]
        return np.where(labels[..., None] > 0, tinted, photo)

    def meshes(self) -> np.ndarray:
        hits = self.tableau.seen_by(self.camera)
        return as_bytes(self.tableau.picture(hits, "texture", self.camera.centre, _GREY)[self.box])

    def difference(self) -> np.ndarray:
        masked, drawn, picture = self.masked[self.box], self.drawn[self.box], self.photo[self.box] // 2
        picture[masked != drawn] = _ANOTHER
        picture[(masked > 0) & (drawn == 0)] = _MASK_ONLY
        picture[(masked == 0) & (drawn > 0)] = _MESH_ONLY
        return picture
