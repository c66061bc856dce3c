import errno

import numpy as np
import pytest
from PIL import Image

from nerfstudio_onthego.core.cache import cache_key, cached
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import atomic_path
from nerfstudio_onthego.core.images import read_rgb


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "result"
    path.write_text("old")
    with pytest.raises(InputError, match=r"result cannot be written .No space"), atomic_path(path) as scratch:
        scratch.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "old"


def test_an_interrupted_stage_runs_again_and_a_finished_one_does_not(tmp_path):
    def interrupted(path):
        path.write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached(tmp_path / "stage", interrupted)
    cached(tmp_path / "stage", lambda path: path.write_text("whole"))
    assert cached(tmp_path / "stage", interrupted).read_text() == "whole"


def test_keys_follow_content_not_names(tmp_path):
    for name, text in ("a", "same"), ("b", "same"), ("c", "other"):
        (tmp_path / name).write_text(text)
    assert cache_key(tmp_path / "a") == cache_key(tmp_path / "b") != cache_key(tmp_path / "c")
    arrays = np.zeros((2, 3), "f4"), np.zeros((3, 2), "f4"), np.zeros((2, 3), "i4"), np.ones((2, 3), "f4")
    assert len({cache_key(array) for array in arrays}) == 4


@pytest.mark.parametrize("pixel", [np.uint8(200), np.uint16(200 * 257), np.array([200, 200, 200, 255], np.uint8)])
def test_grey_deep_and_alpha_images_read_alike(tmp_path, pixel):
    Image.fromarray(np.full((4, 6, *pixel.shape), pixel)).save(tmp_path / "photo.png")
    np.testing.assert_array_equal(read_rgb(tmp_path / "photo.png", (3, 2)), np.full((2, 3, 3), 200))
