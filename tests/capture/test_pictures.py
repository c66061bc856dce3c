"""Pictures as cameras and editors save them."""

import json
import struct
import zlib
from copy import deepcopy

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps

from nerfstudio_onthego.capture.layouts import read_capture
from nerfstudio_onthego.capture.poses.shots import Shot
from nerfstudio_onthego.capture.transforms import camera_fields
from nerfstudio_onthego.capture.views import load_view
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import read_opaque, read_rgb
from nerfstudio_onthego.plugin.dataparser import CaptureParserConfig

pillow_heif.register_heif_opener()

RAMP = np.dstack([*np.meshgrid(np.arange(96) * 2, np.arange(64) * 3), np.full((64, 96), 90)]).astype(np.uint8)


def save_turned(upright, path, tag):
    """Stored so that a viewer, which heeds the tag, shows `upright`."""
    image = Image.fromarray(upright)
    image.getexif()[ExifTags.Base.Orientation] = {6: 8, 8: 6}.get(tag, tag)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = tag
    Image.fromarray(np.asarray(ImageOps.exif_transpose(image))).save(path, exif=exif.tobytes(), quality=95)


@pytest.mark.parametrize("suffix", ["JPG", "png", "tif", "webp", "HEIC"])
@pytest.mark.parametrize("tag", range(1, 9))
def test_photos_without_poses_are_read_upright(tmp_path, suffix, tag):
    save_turned(RAMP, tmp_path / f"photo.{suffix}", tag)
    shot = Shot.read(tmp_path / f"photo.{suffix}")
    assert shot.optics.size == (96, 64)
    for step in 1, 8:
        pixels = read_rgb(shot.path, (96 // step, 64 // step), orientation=shot.optics.orientation)
        assert abs(pixels - RAMP.reshape(-1, step, 96 // step, step, 3).mean((1, 3))).mean() < 1.5


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "CMYK", "I;16", "I;16B"])
def test_pixel_formats(tmp_path, mode):
    grey = RAMP[..., 0] // 51 * 51
    if mode.startswith("I"):
        Image.fromarray((257 * grey.astype(int)).astype(">u2" if mode == "I;16B" else "<u2")).save(tmp_path / "a.tif")
    else:
        Image.fromarray(grey).convert(mode).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(read_rgb(tmp_path / "a.tif"), np.dstack([grey] * 3))
    assert read_opaque(tmp_path / "a.tif", (48, 32)).all()


def test_transparent_pixels_turn_with_the_photo(tmp_path):
    kept = RAMP[..., 0] > 40
    save_turned(np.dstack([RAMP, np.uint8(255) * kept]), tmp_path / "a.png", 6)
    np.testing.assert_array_equal(read_opaque(tmp_path / "a.png", (96, 64), orientation=6), kept)


def test_the_focal_length_comes_from_exif(tmp_path):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLengthIn35mmFilm] = 18
    Image.fromarray(RAMP).save(tmp_path / "a.jpg", exif=exif)
    optics = Shot.read(tmp_path / "a.jpg").optics
    assert optics.focal_guess == pytest.approx(optics.solving_size[0] * 18 / 36, rel=1e-3)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    content = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 17000, 17000) + content[24:29]
    (tmp_path / "a.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(InputError, match="limit of 250 megapixels"):
        read_rgb(tmp_path / "a.png")


def write_posed(folder, walk, tags, *, upright, **more):
    """Poses that refer to the pictures as a viewer shows them or, as COLMAP's do, as they are stored."""
    frames = []
    for index, (camera, picture, tag) in enumerate(zip(*walk, tags, strict=False)):
        if upright:
            save_turned(picture, folder / f"{index}.png", tag)
        else:
            exif = Image.Exif()
            exif[ExifTags.Base.Orientation] = tag
            Image.fromarray(picture).save(folder / f"{index}.png", exif=exif)
        frames.append({"file_path": f"{index}.png", **camera_fields(camera), **more})
    (folder / "transforms.json").write_text(json.dumps({"frames": frames}))


@pytest.mark.parametrize("upright", [True, False], ids=["posed upright", "posed as stored"])
@pytest.mark.parametrize("tags", [(1, 6, 3, 8), (3,) * 6, (1, 3) * 3], ids=["shapes tell", "all", "some upside down"])
def test_posed_photos_are_turned_only_if_their_poses_were(tmp_path, walk, tags, upright):
    write_posed(tmp_path, walk, tags, upright=upright)
    for photo, picture in zip(read_capture(tmp_path).train, walk[1][: len(tags)], strict=True):
        np.testing.assert_array_equal(load_view(photo).rgb, picture)


def test_a_run_keeps_the_orientation_that_it_was_trained_with(tmp_path, walk):
    write_posed(tmp_path, walk, (3,) * 6, upright=True)
    config = CaptureParserConfig(data=tmp_path)
    config.resolve("cpu")
    assert deepcopy(config).capture.train[0].orientation == 3
    del config.upright  # As in a config.yml from before that field.
    assert deepcopy(config).capture.train[0].orientation == 1


@pytest.mark.parametrize("saved", ["upright", "tagged", "as the photo is stored"])
def test_the_mask_of_a_turned_photo(tmp_path, walk, saved):
    mask = np.full((176, 240), 255, np.uint8)
    mask[:30, :50] = 0
    write_posed(tmp_path, walk, (6, 6, 6), upright=True, mask_path="mask.png")
    if saved == "tagged":
        save_turned(mask, tmp_path / "mask.png", 6)
    else:
        Image.fromarray(mask if saved == "upright" else np.rot90(mask)).save(tmp_path / "mask.png")
    np.testing.assert_array_equal(load_view(read_capture(tmp_path).train[0]).valid, mask > 0)
