"""Poses recovered from generated photos and videos, judged against the cameras that took them."""

import shutil
from copy import deepcopy
from dataclasses import replace
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation

from nerfstudio_onthego.capture.keypoints import Keypoints
from nerfstudio_onthego.capture.layouts import Unposed, recognise
from nerfstudio_onthego.capture.poses import frames, matching, recovery, stored
from nerfstudio_onthego.capture.seeds import read_point_cloud
from nerfstudio_onthego.core.cameras import Lens
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import read_rgb
from nerfstudio_onthego.plugin.runs import open_run, train_run
from nerfstudio_onthego.plugin.splat_method import onthego_splat


def write_photos(folder, pictures):
    folder.mkdir()
    for index, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"photo {index}.png")
    return folder


def write_video(path, pictures, *, turns=0, pixel_aspect=1):
    """Stored on its side, with the flag that tells players to turn it anticlockwise."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=30, options={"crf": "10", "preset": "ultrafast"})
        context = stream.codec_context
        context.height, context.width = np.rot90(pictures[0], -turns).shape[:2]
        context.sample_aspect_ratio = Fraction(pixel_aspect)
        stream.set_display_rotation(90 * turns)
        for picture in pictures:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(np.rot90(picture, -turns)), format="rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def solved(data, cache, **settings):
    return stored.read_recovered(stored.recover_cached(recognise(data), data, cache, **settings), data)


def angle_errors(photos, cameras):
    """Degrees, after the turn that best aligns the two worlds."""
    ours = Rotation.from_matrix([photo.camera.to_world[:3, :3] for photo in photos])
    true = Rotation.from_matrix([cameras[int(photo.name.split()[-1])].to_world[:3, :3] for photo in photos])
    turns = true * ours.inv()
    return np.degrees((turns * turns.mean().inv()).magnitude())


def pattern(seed, height, width):
    noise = np.random.default_rng(seed).integers(0, 256, (height // 4, width // 4, 3), np.uint8)
    return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)


def with_vans(pictures):
    """Rigid, flat and richer in keypoints than the scene: each is in three photos, and covers a fifth of them."""
    pictures = pictures.copy()
    for index, picture in enumerate(pictures):
        left, top = 10 + 55 * (index % 3), 20 + 25 * (index // 3 % 3)
        picture[top : top + 80, left : left + 104] = pattern(index // 3, 80, 104)
    return pictures


def with_time_stamp(pictures):
    pictures = pictures.copy()
    pictures[:, -40:] = pattern(0, 40, 240)
    return pictures


@pytest.mark.parametrize("spoil", [with_vans, with_time_stamp])
def test_moving_things_do_not_derail_the_poses(tmp_path, walk, spoil, capsys):
    data = write_photos(tmp_path / "photos", [*spoil(walk[1]), pattern(99, 120, 160)])
    capture = solved(data, tmp_path / "cache")
    assert "Placed 12 of 13 photos" in (said := capsys.readouterr().out)
    assert "Left out: photo 12.png" in said
    assert angle_errors(capture.train, walk[0]).max() < 1.5
    assert capture.train[0].camera.lens.fx == pytest.approx(220, rel=0.05)


def test_photos_of_mixed_sizes_and_turns(tmp_path, walk):
    data, exif = write_photos(tmp_path / "photos", walk[1][:8]), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for index in range(0, 8, 2):
        Image.fromarray(np.rot90(walk[1][index])).resize((220, 300)).save(data / f"photo {index}.png", exif=exif)
    photos = solved(data, tmp_path / "cache").train
    assert [photo.size for photo in photos] == [(300, 220), (240, 176)] * 4
    assert abs(cv2.resize(photos[0].read(), (240, 176)).astype(int) - walk[1][0]).mean() < 5
    assert angle_errors(photos, walk[0]).max() < 1.5


def test_frames_of_a_long_pause_are_placed(tmp_path, walk):
    order = [0, 1, 2, 3, *[4] * 11]
    capture = solved(write_photos(tmp_path / "photos", walk[1][order]), tmp_path / "cache")
    assert len(capture.train) == len(order)
    assert angle_errors(capture.train, [walk[0][index] for index in order]).max() < 1.5


def pan(count, focal=300, **distortion):
    """What a camera sees of a wide picture as it turns on the spot."""
    rays = (lens := Lens(width=240, height=176, fx=focal, fy=focal, cx=120, cy=88, **distortion)).unproject(
        lens.pixel_centres()
    )
    wide = Lens(width=800, height=400, fx=focal, fy=focal, cx=400, cy=200)
    turns = Rotation.from_euler("y", np.linspace(-20, 20, count)[:, None], degrees=True).as_matrix()
    picture, maps = pattern(9, 400, 800), (wide.project(rays @ turn).astype(np.float32) for turn in turns)
    return np.array([cv2.remap(picture, pixels, None, cv2.INTER_LINEAR) for pixels in maps])


UNSOLVABLE = {
    "pan": ("stays in one spot or only turns", lambda _: with_vans(pan(6))),
    "fisheye pan": ("stays in one spot or only turns", lambda _: pan(4, 160, distortion=(0.1, 0, 0, 0), fisheye=True)),
    "tripod": ("stays in one spot or only turns", lambda pictures: with_vans(pictures[[0] * 6])),
    "two scenes": (
        "pieces that cannot be joined: 5 pictures from photo 0.png and 4 pictures from photo 5.png",
        lambda pictures: [*pictures[:5], *pan(4)],
    ),
    "strangers": ("No two pictures", lambda _: [pattern(seed, 88, 120) for seed in range(4)]),
    "mostly strangers": (
        "Only 5 of the 11",
        lambda pictures: [*pictures[:5], *(pattern(n, 88, 120) for n in range(6))],
    ),
    "blank": ("too plain", lambda pictures: 0 * pictures[:3]),
}


@pytest.mark.parametrize("case", UNSOLVABLE)
def test_an_unsolvable_capture_gets_its_reason_and_leaves_nothing(tmp_path, walk, case):
    message, make = UNSOLVABLE[case]
    with pytest.raises(InputError, match=message):
        solved(write_photos(tmp_path / "photos", make(walk[1])), tmp_path / "cache")
    assert not list(tmp_path.glob("cache/poses/*"))


def test_limits_are_checked_before_any_work(tmp_path, walk, monkeypatch):
    with pytest.raises(InputError, match="past the limit of 3000"):
        stored.recover_cached(Unposed((tmp_path / "absent.jpg",) * 3001), tmp_path, tmp_path)
    monkeypatch.setattr(frames, "MAX_VIDEO_FRAMES", 2)
    with pytest.raises(InputError, match=r"has 3 frames, past the limit"):
        solved(write_video(tmp_path / "long.mp4", walk[1][:3]), tmp_path)
    (tmp_path / "cut.mp4").write_bytes((tmp_path / "long.mp4").read_bytes()[:2000])
    with pytest.raises(InputError, match=r"cut\.mp4 cannot be read as a video"):
        solved(tmp_path / "cut.mp4", tmp_path)


def test_the_pairs_compared_grow_with_the_photos_and_not_their_square(monkeypatch):
    random, compared = np.random.default_rng(0), []
    monkeypatch.setattr(matching, "match", lambda a, b, ratio: compared.append(1) or np.empty((0, 2), int))
    descriptors = random.integers(0, 99, (400, 20, 128), np.uint8)
    matching.find_matches([Keypoints(pixels=np.zeros((20, 2)), descriptors=rows) for rows in descriptors])
    assert 5 * 400 < len(compared) <= 12 * 400


@given(st.lists(st.tuples(st.floats(0, 9), st.sampled_from([0, 1e-3, 0.25])), min_size=1, max_size=400))
def test_enough_distinct_frames_are_chosen_from_any_video(scores):
    chosen = frames.choose_frames(*np.array(scores).T)
    assert len(set(chosen)) == len(chosen) >= min(len(scores), 40)
    assert 0 <= min(chosen) <= max(chosen) < len(scores)


def test_frames_follow_the_cameras_path_more_than_the_clock():
    chosen = frames.choose_frames(np.ones(2000), np.repeat([0, 0.005], 1000))
    assert 10 < (chosen < 1000).sum() < len(chosen) / 4


@pytest.mark.parametrize(("turns", "pixel_aspect"), [(0, 2), (1, 1), (2, 1), (3, 1)])
def test_the_sharp_frames_come_out_as_a_player_shows_them(tmp_path, walk, turns, pixel_aspect):
    sharp = np.ascontiguousarray(walk[1][0])
    blurred = cv2.blur(sharp, (7, 1))
    pictures = [
        cv2.resize(one, (240 // pixel_aspect, 176), interpolation=cv2.INTER_AREA) for one in (blurred, sharp, blurred)
    ]
    video = write_video(tmp_path / "a: é.MOV", pictures * 4, turns=turns, pixel_aspect=pixel_aspect)
    paths = frames.extract_frames(video, tmp_path / "frames", 4)
    assert [int(path.stem) for path in paths] == [1, 4, 7, 10]
    assert abs(read_rgb(paths[0]).astype(int) - sharp).mean() < 4


def test_the_cache_covers_content_names_and_settings(tmp_path, monkeypatch):
    def write(*arguments):
        arguments[-1].mkdir()
        (arguments[-1] / "transforms.json").write_text('{"frames": [], "left_out": []}')

    def folder(data, **settings):
        return stored.recover_cached(recognise(data), data, tmp_path / "cache", **settings)

    monkeypatch.setattr(stored, "_write", write)
    photos, video = write_photos(tmp_path / "photos", [pattern(0, 8, 8)] * 3), tmp_path / "a.mp4"
    write_video(video, [pattern(0, 16, 16)])
    found = [folder(photos), folder(video), folder(video, video_frames=50)]
    assert folder(shutil.copytree(photos, tmp_path / "copy")) == found[0]
    write_video(video, [pattern(1, 16, 16)])
    Image.fromarray(pattern(1, 8, 8)).save(photos / "photo 0.png")
    (tmp_path / "copy/photo 0.png").rename(tmp_path / "copy/photo -1.png")
    assert len({*found, folder(video), folder(photos), folder(tmp_path / "copy")}) == 6


def train(data, outputs, name, steps, **settings):
    config = replace(deepcopy(onthego_splat.config), data=data, output_dir=outputs, timestamp=name, **settings)
    config.max_num_iterations, config.pipeline.model.use_uncertainty = steps, False
    config.pipeline.model.max_gaussians, config.pipeline.datamanager.dataparser.downscale_factor = 1000, 4
    train_run(config)
    return config


def poses_of(config):
    capture = open_run(config.get_base_dir() / "config.yml")[1].datamanager.dataparser.capture
    return np.array([photo.camera.to_world for photo in capture.train])


def test_a_run_from_a_video_keeps_its_poses(tmp_path, walk, monkeypatch):
    video, reads = write_video(tmp_path / "walk.mp4", walk[1], turns=1), []
    monkeypatch.setattr(stored, "read_recovered", lambda *a, read=stored.read_recovered: reads.append(a) or read(*a))
    first = train(video, tmp_path / "out", "first", 2)
    capture = first.pipeline.datamanager.dataparser.capture
    assert len(reads) == 1
    assert len(capture.train) == 12
    assert angle_errors(capture.train, walk[0]).max() < 1
    assert len(read_point_cloud(capture.points_path)) > 100
    poses = poses_of(first)

    shutil.rmtree(tmp_path / "out/cache")
    monkeypatch.setattr(recovery, "recover", lambda *_: pytest.fail("solved again"))
    resumed = train(video, tmp_path / "out", "resumed", 4, load_dir=first.get_checkpoint_dir())
    write_video(video, walk[1][:3])
    with pytest.raises(InputError, match=r"is not what .* was trained on"):
        train(video, tmp_path / "out", "changed", 4, load_dir=first.get_checkpoint_dir())
    video.unlink()
    shutil.rmtree(first.get_base_dir())
    np.testing.assert_array_equal(poses_of(resumed), poses)
