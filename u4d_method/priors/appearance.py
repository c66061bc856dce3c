"""What each instance and the background look like in one view."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from scipy.special import logsumexp

from nerfstudio_onthego.core.cache import cache_key, cached
from u4d_method.priors.masks import STRANGER, AnchorMasks
from u4d_method.rig.footage import Footage
from u4d_method.rig.pictures import grow

COMPONENTS = 10
_SAMPLES = 2000
_SENSOR_VARIANCE = 9.0
_PLATE_FRAMES = 16
_ANY_COLOUR = -3 * np.log(256)


@dataclass(frozen=True, eq=False)
class ColourModel:
    """A Gaussian mixture over RGB, as each component's log density: a quadratic in the colour [10, components]."""

    coefficients: np.ndarray

    @classmethod
    def fit(cls, colours: np.ndarray) -> Self:
        from sklearn.mixture import GaussianMixture

        if len(colours) < 5 * COMPONENTS:
            return cls(np.eye(10, 1) * _ANY_COLOUR)
        random = np.random.default_rng(0)
        chosen = colours[random.integers(len(colours), size=_SAMPLES)] + random.uniform(-0.5, 0.5, (_SAMPLES, 3))
        mixture = GaussianMixture(COMPONENTS, reg_covar=_SENSOR_VARIANCE, tol=0.03, random_state=0).fit(chosen)
        means, precisions = mixture.means_, mixture.precisions_
        linear = np.einsum("kij,kj->ki", precisions, means)
        scale = np.log(mixture.weights_) + 0.5 * np.linalg.slogdet(precisions / (2 * np.pi))[1]
        i, j = np.triu_indices(3)
        quadratic = -precisions[:, i, j] * np.where(i == j, 0.5, 1)
        return cls(np.column_stack([scale - 0.5 * (linear * means).sum(1), linear, quadratic]).T)

    def log_likelihood(self, colours: np.ndarray) -> np.ndarray:
        """Never far below that of a uniform density, as masks miss some of an instance's colours."""
        channels, (i, j) = colours.T.astype(float), np.triu_indices(3)
        terms = np.vstack([np.ones(len(colours)), channels, channels[i] * channels[j]])
        densities = np.exp((self.coefficients.T @ terms).clip(min=-50).astype(np.float32))
        return np.log(densities.sum(0) + 0.02 * np.exp(_ANY_COLOUR))


@dataclass(frozen=True, eq=False)
class Appearance:
    models: dict[int, ColourModel]
    """By label; 0 is the background."""
    plate: np.ndarray | None
    """The empty scene [height, width, 3] of a fixed camera; NaN where it was never seen."""

    def log_likelihoods(self, labels: list[int], colours: np.ndarray, plate: np.ndarray | None) -> np.ndarray:
        """[labels, n] for colours [n, 3], and the plate's at the same pixels. The first label is the background."""
        found = np.array([self.models[label].log_likelihood(colours) for label in labels])
        if plate is not None:
            known = np.isfinite(plate[:, 0])
            found[0, known] = plate_likelihood(colours[known], plate[known], found[0, known])
        return found


def plate_likelihood(colours: np.ndarray, plate: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """Log density of a background pixel: the plate's colour, that in shadow, or seldom any background colour."""
    variance, darkest = 2 * _SENSOR_VARIANCE, 0.35
    brightness = np.linalg.norm(plate, axis=-1) + 1
    shade = ((colours * plate).sum(-1) / brightness**2).clip(darkest, 1.1)
    lit, shaded = (((colours - expected) ** 2).sum(-1) / (2 * variance) for expected in (plate, shade[:, None] * plate))
    peak, shades = -1.5 * np.log(2 * np.pi * variance), 1 + (1.1 - darkest) * brightness / np.sqrt(2 * np.pi * variance)
    return logsumexp(
        [np.log(0.8) + peak - lit, np.log(0.18 / shades) + peak - shaded, np.log(0.02) + otherwise], axis=0
    )


def fit_appearance(footage: Footage, masks: AnchorMasks, view: int, frames: range, labels: list[int]) -> Appearance:
    """From the masks of the three anchors nearest to `frames`."""

    def write_models(path: Path) -> None:
        np.savez(
            path, *(ColourModel.fit(found).coefficients for found in _colours(footage, masks, view, frames, labels))
        )

    def write_plate(path: Path) -> None:
        np.save(path, _plate(footage, masks, view))

    name = cache_key(view, frames[0], frames[-1], labels)
    with np.load(cached(masks.folder / "colours" / f"{name}.npz", write_models)) as arrays:
        models = dict(zip((0, *labels), map(ColourModel, arrays.values()), strict=True))
    if not footage.fixed[view]:
        return Appearance(models, None)
    return Appearance(models, np.load(cached(masks.folder / f"plate-{view:03d}.npy", write_plate)).astype(np.float32))


def _colours(footage: Footage, masks: AnchorMasks, view: int, frames: range, labels: list[int]) -> list[np.ndarray]:
    """Of the background round the instances, then of each label."""
    middle, colours = (frames[0] + frames[-1] + 1) / 2, []
    for anchor in sorted(masks.frames, key=lambda anchor: abs(anchor - middle))[:3]:
        image, found = footage.image(view, anchor), masks.read(view, anchor)
        instances = (found > 0) & (found != STRANGER)
        distance = cv2.distanceTransform((~instances).view(np.uint8), cv2.DIST_L2, 3)
        around = (distance > 3) & (distance < 0.04 * max(found.shape))
        colours.append([image[around], *(image[~grow(found != label, 1)] for label in labels)])
    return [np.concatenate(found) for found in zip(*colours, strict=True)]


def _plate(footage: Footage, masks: AnchorMasks, view: int) -> np.ndarray:
    """Each pixel's colour of median brightness among the anchors in which nothing covers it, if there are two."""
    anchors = masks.frames[:: -(-len(masks.frames) // _PLATE_FRAMES)]
    images = np.array([footage.image(view, anchor) for anchor in anchors])
    covered = np.array([grow(masks.read(view, anchor) > 0, 4) for anchor in anchors])
    order = np.where(covered, 1024, images.sum(-1, dtype=np.int16)).argsort(0)
    count = (~covered).sum(0)
    median = np.take_along_axis(order, (count // 2)[None], axis=0)
    plate = np.take_along_axis(images, median[..., None], axis=0)[0]
    return np.where(count[..., None] >= 2, plate, np.nan).astype(np.float16)
