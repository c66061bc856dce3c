import numpy as np
from scipy.ndimage import gaussian_filter

from nerfstudio_onthego.uncertainty.masks import distractor_mask


def test_the_mask_follows_the_objects_edge_and_spares_static_errors():
    true = np.zeros((120, 160), bool)
    true[30:90, 40:80] = True
    render = np.full((120, 160, 3), 150, np.uint8)
    photo = np.where(true[..., None], 40, render)
    photo[:, 120:] = 220  # Fitted badly, but its β is low.
    suspicion = 0.2 + 3 * gaussian_filter(true.astype("f"), 7)
    assert ((suspicion > 1) != true).sum() > 600
    assert (distractor_mask(suspicion, render, photo) != true).sum() < 30
