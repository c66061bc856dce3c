"""Colours that explain a mesh. All are sRGB from 0 to 1."""

import colorsys

import cv2
import numpy as np

TOP_SPEED = 2.0
"""Metres a second at the red end of the speed scale."""
_SPOT = 0.12
"""Metres across a spot of the key-frame pattern."""

_LEVELS = np.arange(256, dtype=np.float32) / 255
_LINEAR = np.where(_LEVELS <= 0.04045, _LEVELS / 12.92, ((_LEVELS + 0.055) / 1.055) ** 2.4).clip(0, 1)
_TURBO = cv2.applyColorMap(np.arange(16, 256, dtype=np.uint8), cv2.COLORMAP_TURBO)[:, 0, ::-1] / np.float32(255)


def linear(colours: np.ndarray) -> np.ndarray:
    """sRGB bytes as linear light, which scene formats hold."""
    return _LINEAR[colours]


def as_bytes(colours: np.ndarray) -> np.ndarray:
    return (255 * colours + 0.5).astype(np.uint8)


def palette(index: int) -> tuple[float, float, float]:
    """Bright colours whose hues are far apart for neighbouring indices."""
    return colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.7, 1.0)


def rainbow(shares: np.ndarray) -> np.ndarray:
    """From blue at 0 to red at 1."""
    return _TURBO[(shares.clip(0, 1) * (len(_TURBO) - 1)).astype(int)]


def pattern(vertices: np.ndarray, up: np.ndarray) -> np.ndarray:
    """A rainbow from the feet to the head, with spots that give away any sliding."""
    heights = vertices @ up
    spots = np.sin(vertices * np.pi / _SPOT).sum(-1, keepdims=True)
    return rainbow((heights - heights.min()) / (np.ptp(heights) + 1e-9)) * (0.82 + 0.18 * np.tanh(4 * spots))
