"""Dilated patches: small grids of pixels, spread out so that each spans enough of the photo to show structure."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nerfstudio_onthego.capture.views import View

PATCH_SIDE = 8


@dataclass(frozen=True, kw_only=True)
class Patches:
    view: Tensor
    """[patches]: which view each is from."""
    pixels: Tensor
    """[patches, side, side, 2]: column and row."""
    places: Tensor
    """The same as shares of the view's width and height."""
    rgb: Tensor
    """[patches, side, side, 3] in 0..1."""
    valid: Tensor
    """[patches, side, side]."""


class PatchSampler:
    """Draws patches from views of any mix of sizes, and makes their rays."""

    def __init__(self, views: Sequence[View], *, stride: int, device: torch.device | str) -> None:
        def tensor(rows: list, dtype: torch.dtype) -> Tensor:
            return torch.as_tensor(np.array(rows), dtype=dtype, device=device)

        lenses = [view.camera.lens for view in views]
        self._stride = stride
        self._sizes = tensor([(lens.width, lens.height) for lens in lenses], torch.long)
        self._areas = self._sizes.prod(1)
        self._starts = self._areas.cumsum(0) - self._areas
        self._rgb = torch.from_numpy(np.concatenate([view.rgb.reshape(-1, 3) for view in views])).to(device)
        self._valid = torch.from_numpy(np.concatenate([view.valid.ravel() for view in views])).to(device)
        self._centres = tensor([view.camera.centre for view in views], torch.float32)
        self._pixel_to_direction = tensor(
            [view.camera.to_world[:3, :3] @ np.linalg.inv(view.camera.lens.matrix) for view in views], torch.float32
        )
        steps = torch.arange(PATCH_SIDE, device=device) * stride
        self._offsets = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1)

    def sample(self, count: int, view: int | None = None, *, side: int = PATCH_SIDE) -> Patches:
        """Patches from one view, or from all in proportion to their areas. A `side` of 1 gives lone pixels."""
        device = self._sizes.device
        if view is None:
            views = torch.multinomial(self._areas.float(), count, replacement=True)
        else:
            views = torch.full((count,), view, device=device)
        sizes, span = self._sizes[views], (side - 1) * self._stride
        # A patch that hangs over the border moves back by whole strides, so that borders are drawn no less often.
        corners = (torch.rand(count, 2, device=device) * (sizes + span)).long() - span
        last = sizes - 1 - span
        corners = torch.where(corners > last, last - (last - corners) % self._stride, corners)
        corners = torch.where(corners < 0, corners % self._stride, corners)
        pixels = torch.minimum(corners[:, None, None] + self._offsets[:side, :side], sizes[:, None, None] - 1)
        flat = self._starts[views, None, None] + pixels[..., 1] * sizes[:, 0, None, None] + pixels[..., 0]
        places = (pixels + 0.5) / sizes[:, None, None]
        return Patches(view=views, pixels=pixels, places=places, rgb=self._rgb[flat] / 255, valid=self._valid[flat])

    def rays(self, patches: Patches, *, jitter: bool = False) -> tuple[Tensor, Tensor]:
        """Origins and unit directions [rays, 3], through the pixels' centres or through random points in them."""
        pixels = patches.pixels.flatten(1, 2).float()
        pixels = pixels + (torch.rand_like(pixels) if jitter else 0.5)
        directions = torch.nn.functional.pad(pixels, (0, 1), value=1.0) @ self._pixel_to_direction[patches.view].mT
        origins = self._centres[patches.view].repeat_interleave(pixels.shape[1], dim=0)
        return origins, torch.nn.functional.normalize(directions.flatten(0, 1), dim=-1)
