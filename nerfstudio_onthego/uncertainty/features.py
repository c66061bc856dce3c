"""Frozen DINOv2 features of the training photos, computed once and cached."""

import math
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from nerfstudio_onthego.core.cache import cache_key, cached
from nerfstudio_onthego.core.console import track
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.pretrained import load_pretrained

DEFAULT_MODEL = "facebook/dinov2-small"
FEATURE_SIZE = 384
_TOKEN_PIXELS = 14
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_REMEDY = "Connect to huggingface.co once, or give --pipeline.datamanager.feature-model a folder with the model."


class Features:
    """The token grids of all views in one table, in half precision."""

    def __init__(
        self, grids: Sequence[np.ndarray], sizes: Sequence[tuple[int, int]], device: torch.device | str
    ) -> None:
        self.table = torch.from_numpy(np.concatenate([grid.reshape(-1, FEATURE_SIZE) for grid in grids])).to(device)
        self._shapes = torch.tensor([grid.shape[1::-1] for grid in grids], device=device)
        self._starts = self._shapes.prod(1).cumsum(0) - self._shapes.prod(1)
        self._tokens_per_pixel = self._shapes / torch.tensor(sizes, device=device)

    def grid(self, view: int) -> Tensor:
        """[rows, columns, 384] of one view."""
        start, (columns, rows) = int(self._starts[view]), self._shapes[view].tolist()
        return self.table[start : start + rows * columns].view(rows, columns, -1).float()

    def nearest(self, views: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """The distinct tokens [tokens, 384] nearest to pixels [patches, h, w, 2], and which one each pixel takes."""
        column, row = ((pixels + 0.5) * self._tokens_per_pixel[views, None, None]).long().unbind(-1)
        rows = self._starts[views, None, None] + row * self._shapes[views, 0, None, None] + column
        distinct, taken = rows.unique(return_inverse=True)
        return self.table.index_select(0, distinct).float(), taken


def tokens_per_photo(photos: int, device: torch.device | str) -> int:
    """The most tokens a photo gets. On a CPU the network would otherwise take longer than the training."""
    if torch.device(device).type == "cpu":
        return int(np.clip(50_000 // photos, 300, 1200))
    return int(np.clip(2_000_000 // photos, 300, 5000))


def token_grid(width: int, height: int, limit: int) -> tuple[int, int]:
    """Rows and columns for the photo at twice its size, or at what keeps it near `limit` tokens."""
    scale = min(2 / _TOKEN_PIXELS, math.sqrt(limit / (width * height)))
    return max(1, round(height * scale)), max(1, round(width * scale))


def load_features(
    photos: Sequence[np.ndarray], *, model: str, limit: int, cache_dir: Path, device: torch.device | str
) -> Features:
    """Features of RGB byte images. The network loads only if some are not in the cache."""
    network = cache(partial(_load_network, model, device))
    identity = sorted(path for path in Path(model).iterdir() if path.is_file()) if Path(model).is_dir() else model

    def write(photo: np.ndarray, shape: tuple[int, int], path: Path) -> None:
        np.save(path, _extract(network(), photo, shape))

    folder, grids = cache_dir / "features" / cache_key(identity), []
    for photo in track(photos, "DINOv2 features"):
        shape = token_grid(photo.shape[1], photo.shape[0], limit)
        grids.append(np.load(cached(folder / f"{cache_key(photo, shape)}.npy", partial(write, photo, shape))))
    return Features(grids, [(photo.shape[1], photo.shape[0]) for photo in photos], device)


def _load_network(model: str, device: torch.device | str) -> nn.Module:
    from transformers import AutoModel

    network = load_pretrained(AutoModel, model, remedy=_REMEDY, dtype=torch.float32)
    if network.config.model_type != "dinov2" or network.config.hidden_size != FEATURE_SIZE:
        raise InputError(f"The model {model} is not a DINOv2 ViT-S/14. Use {DEFAULT_MODEL} or a copy of it.")
    return network.to(device).eval()


@torch.inference_mode()
def _extract(network: nn.Module, photo: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    pixels = torch.from_numpy(photo).to(next(network.parameters()).device) / 255
    pixels = ((pixels - pixels.new_tensor(_MEAN)) / pixels.new_tensor(_STD)).permute(2, 0, 1)[None]
    size = [side * _TOKEN_PIXELS for side in shape]
    tokens = network(nn.functional.interpolate(pixels, size, mode="bicubic", antialias=True)).last_hidden_state
    return tokens[0, 1:].view(*shape, -1).half().cpu().numpy()
