import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoImageProcessor, AutoModel

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.uncertainty import features as module
from nerfstudio_onthego.uncertainty.features import DEFAULT_MODEL, Features, load_features, token_grid

PHOTO = np.random.default_rng(0).integers(0, 256, (7, 10, 3), np.uint8).repeat(8, axis=0).repeat(7, axis=1)


def load(photos, folder, limit=20, model=DEFAULT_MODEL):
    return load_features(photos, model=model, limit=limit, cache_dir=folder, device="cpu")


def test_features_are_those_of_the_models_own_preprocessing(tmp_path):
    processor = AutoImageProcessor.from_pretrained(DEFAULT_MODEL)
    inputs = processor(PHOTO, do_resize=False, do_center_crop=False, return_tensors="pt")
    expected = AutoModel.from_pretrained(DEFAULT_MODEL)(**inputs).last_hidden_state[0, 1:].view(4, 5, 384)
    torch.testing.assert_close(load([PHOTO], tmp_path).grid(0), expected, atol=0.02, rtol=0)


def test_the_cache_is_keyed_by_pixels_and_grid(tmp_path, monkeypatch):
    first = load([PHOTO], tmp_path)
    monkeypatch.setattr(module, "_load_network", lambda *_: pytest.fail("the network was needed"))
    assert torch.equal(load([PHOTO.copy()], tmp_path).table, first.table)
    for photo, limit in (255 - PHOTO, 20), (PHOTO, 80):
        with pytest.raises(pytest.fail.Exception):
            load([photo], tmp_path, limit)


def test_a_folder_without_the_model_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot be loaded.*--pipeline.datamanager.feature-model"):
        load([PHOTO], tmp_path / "cache", model=str(tmp_path))


def test_small_photos_are_seen_at_twice_their_size():
    assert token_grid(140, 70, 5000) == (10, 20)
    assert token_grid(4000, 3000, 1200) == (30, 40)


@given(st.lists(st.tuples(*[st.integers(1, 40)] * 4), min_size=1, max_size=3))
def test_each_pixel_takes_the_token_that_it_lies_in(shapes):
    grids = [np.random.default_rng(0).normal(size=(rows, columns, 384)).astype("f2") for rows, columns, *_ in shapes]
    features = Features(grids, [shape[2:] for shape in shapes], "cpu")
    for view, (rows, columns, width, height) in enumerate(shapes):
        for x, y in (0, 0), (width - 1, height - 1), (width // 3, height // 4):
            tokens, taken = features.nearest(torch.tensor([view]), torch.tensor([[[[x, y]]]]))
            expected = grids[view][(2 * y + 1) * rows // (2 * height), (2 * x + 1) * columns // (2 * width)]
            np.testing.assert_array_equal(tokens[taken][0, 0, 0], expected)
