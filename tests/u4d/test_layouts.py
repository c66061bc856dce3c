"""One known rig, written in every layout and as files really come, gives the same cameras and the same pictures."""

import json
import os
import pickle
import shutil
import unicodedata
import zlib  # noqa: F401  (Loaded after pycolmap, zlib aborts the process.)
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pillow_heif
import pycolmap
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from nerfstudio_onthego.core.errors import InputError
from u4d_method.cluster.workers import Workers
from u4d_method.rig import records
from u4d_method.rig.footage import decode_rig
from u4d_method.rig.reader import read_rig
from u4d_method.rig.units import choose_unit

VIEWS, FRAMES, WIDTH, HEIGHT = range(4), 3, 64, 32
POINTS = np.random.default_rng(0).uniform(-0.5, 0.5, (20, 3))
TURNS = Rotation.random(len(VIEWS), random_state=1)
SHIFTS = np.array([(0.1 * view, -0.2, 3 + view) for view in VIEWS])
"""With `TURNS`, from the world to each camera."""
NAMES = [f"cam{view:02d}" for view in VIEWS]


def matrix(view, plain=False):
    """OpenCV's: pixel centres at whole numbers."""
    fy, cx, cy = (70.0 + view, 31.5, 15.5) if plain else (72.0 + view, 30.0 + view, 17.0)
    return np.array([[70.0 + view, 0, cx], [0, fy, cy], [0, 0, 1]])


def distortion(view, plain=False):
    return np.zeros(4) if plain else np.array([-0.1, 0.02 * view, 0.003, -0.002])


def to_world(view):
    inverse = TURNS[view].inv()
    return np.column_stack([inverse.as_matrix(), -inverse.apply(SHIFTS[view])])


def picture(view, frame):
    """Its grey tells the view and the frame, and a white corner tells which way is up."""
    pixels = np.full((HEIGHT, WIDTH, 3), 20 + 45 * view + 15 * frame, np.uint8)
    pixels[:16, :16] = 255
    return pixels


def check(path, cache, *, plain=False, unit=1.0, frames=range(FRAMES), views=VIEWS):
    rig = read_rig(path)
    footage = decode_rig(rig, cache, resolution=WIDTH, workers=Workers())
    assert (len(rig.feeds), rig.frames) == (len(views), len(frames))
    for index, view in enumerate(views):
        lens = matrix(view, plain), distortion(view, plain)
        pixels = cv2.projectPoints(POINTS, TURNS[view].as_rotvec(), SHIFTS[view], *lens)[0][:, 0] + 0.5
        for at, frame in enumerate(frames):
            np.testing.assert_allclose(footage.cameras[index][at].project(POINTS / unit)[0], pixels, atol=1e-3)
            assert np.abs(footage.image(index, at) - picture(view, frame).astype(int)).mean() < 4
    return rig


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def write_video(path, view, *, frames=FRAMES, flag=0, stored_turned=True, rate=25):
    with av.open(str(made(path)), "w") as container:
        images = [np.rot90(picture(view, frame % FRAMES), -flag // 90 * stored_turned) for frame in range(frames)]
        height, width, _ = images[0].shape
        stream = container.add_stream("mpeg4", rate, width=width, height=height, bit_rate=10**6)
        stream.set_display_rotation(flag)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), format="rgb24")))
        container.mux(stream.encode())


def videos(root, pattern="videos/cam{view:02d}.mp4", **options):
    for view in VIEWS:
        write_video(root / pattern.format(view=view, letter="ABCD"[view], next=view + 1), view, **options)


def save(pixels, path):
    Image.fromarray(pixels).save(path)


def images(root, pattern="images/cam{view:02d}/{frame:06d}.png", save=save):
    for view in VIEWS:
        for frame in range(FRAMES):
            save(picture(view, frame), made(root / pattern.format(view=view, frame=frame, late=frame + 9)))


def easymocap(root, names=NAMES):
    """Line for line as EasyMocap's own writer does it."""

    def entry(key, values):
        rows, columns = values.shape
        numbers = ", ".join(f"{value:.9f}" for value in values.flat)
        return f"{key}: !!opencv-matrix\r\n  rows: {rows}\r\n  cols: {columns}\r\n  dt: d\r\n  data: [{numbers}]\r\n"

    intri = extri = "%YAML:1.0\r\n---\r\nnames:\r\n" + "".join(f'  - "{name}"\r\n' for name in names)
    for view, name in enumerate(names):
        intri += entry(f"K_{name}", matrix(view)) + entry(f"dist_{name}", distortion(view)[None])
        intri += f"H_{name}: {HEIGHT}\r\nW_{name}: {WIDTH}\r\n"
        extri += entry(f"R_{name}", TURNS[view].as_rotvec()[:, None]) + entry(f"Rot_{name}", TURNS[view].as_matrix())
        extri += entry(f"T_{name}", SHIFTS[view, :, None])
    made(root / "intri.yml").write_bytes(intri.encode())
    (root / "extri.yml").write_bytes(extri.encode())


def toml(path, table="cam_{view}", name=None, unit=1.0, tail="[metadata]\nadjusted = false\n"):
    text = ""
    for view in VIEWS:
        fields = {"view": view, "next": view + 1, "letter": "ABCD"[view]}
        text += f"[{table.format(**fields)}]\n" + (f'name = "{name.format(**fields)}"\n' if name else "")
        text += f"size = [{WIDTH}, {HEIGHT}]\nmatrix = {matrix(view).tolist()}\n"
        text += f"distortions = {distortion(view).tolist()}\nrotation = {TURNS[view].as_rotvec().tolist()}\n"
        text += f"translation = {(SHIFTS[view] / unit).tolist()}\n"
    made(path).write_text(text + tail)


def panoptic(root):
    cameras = [
        {"name": f"{panel:02d}_{view:02d}", "type": kind, "resolution": [WIDTH, HEIGHT], "K": matrix(view).tolist()}
        | {"distCoef": [*distortion(view), 0], "R": TURNS[view].as_matrix().tolist()}
        | {"t": (100 * SHIFTS[view, :, None] + panel).tolist()}
        for panel, kind in ((1, "vga"), (0, "hd"))
        for view in VIEWS
    ]
    made(root / "calibration_take.json").write_text(json.dumps({"cameras": cameras}))


def llff(root, unit=1.0):
    rows = []
    for view in VIEWS:
        right, down, ahead, centre = to_world(view).T
        rows.append([*np.column_stack([down, right, -ahead, centre / unit, (HEIGHT, WIDTH, 70 + view)]).flat, 1, 9])
    np.save(made(root / "poses_bounds.npy"), rows)


def colmap(folder, name="cam{view:02d}.png", unit=1.0, binary=True):
    """Through COLMAP's own writer, with ids in another order than the names."""
    model = pycolmap.Reconstruction()
    for view in VIEWS:
        (fx, _, cx), (_, fy, cy), _ = matrix(view)
        values, number = [fx, fy, cx + 0.5, cy + 0.5, *distortion(view)], 9 - view
        lens = pycolmap.Camera(model="OPENCV", width=WIDTH, height=HEIGHT, params=values, camera_id=number)
        model.add_camera_with_trivial_rig(lens)
        pose = pycolmap.Rigid3d(pycolmap.Rotation3d(TURNS[view].as_matrix()), SHIFTS[view] / unit)
        image = pycolmap.Image(name=name.format(view=view), camera_id=number, image_id=number)
        model.add_image_with_trivial_frame(image, pose)
    folder.mkdir(parents=True)
    (model.write_binary if binary else model.write_text)(str(folder))


def transforms(root, pattern, *, timed=True, drift=0.0, count=FRAMES):
    frames = []
    for frame in reversed(range(count)):
        for view in VIEWS:
            (fx, _, cx), (_, fy, cy), _ = matrix(view)
            pose = to_world(view) * (1, -1, -1, 1) + (0, 0, 0, drift * frame)
            frames.append(
                {"file_path": pattern.format(view=view, frame=frame % FRAMES), "transform_matrix": pose.tolist()}
                | {"fl_x": fx + drift * frame, "fl_y": fy, "cx": cx + 0.5, "cy": cy + 0.5}
                | dict(zip(("k1", "k2", "p1", "p2"), distortion(view), strict=True))
                | ({"time": frame / 25} if timed else {})
            )
    made(root / "transforms.json").write_text(json.dumps({"w": WIDTH, "h": HEIGHT, "frames": frames}))


def timed(on_disk, listed=None):
    return lambda root: (images(root, on_disk), transforms(root, listed or on_disk))


UNPLACED = '[cameras.9]\nmatrix = [[1, 0, 0], [0, 1, 0], [0, 0, 1]]\nrotation = "null"\ntranslation = "null"\n'
LAYOUTS = {
    "EasyMocap, videos": lambda root: (easymocap(root), videos(root)),
    "EasyMocap, images": lambda root: (
        easymocap(root, "1234"),
        images(root, "images/{view}/{late}.jpg"),
        renumber(root),
    ),
    "EasyMocap, cam00/images": lambda root: (easymocap(root), images(root, "cam{view:02d}/images/{frame}.png")),
    "EasyMocap, cam00": lambda root: (easymocap(root), images(root, "cam{view:02d}/{frame:03d}_cam{view}.png")),
    "a folder a video": lambda root: (easymocap(root), videos(root, "Cam{view}/GX010001.MP4")),
    "Pose2Sim": lambda root: (
        toml(root / "calibration/Calib_board.toml", name="int_cam{next:02d}_img"),
        (root / "Config.toml").write_text("[project]\nframe_range = [auto]\n"),
        videos(root, "videos/cam{next:02d}.mp4"),
    ),
    "Pose2Sim, a trial": lambda root: (toml(root.parent / "calibration/Calib.toml"), videos(root)),
    "Pose2Sim, serial numbers": lambda root: (toml(root / "Calib.toml", name="2387{view}"), videos(root)),
    "Anipose": lambda root: (
        toml(root / "calibration/calibration.toml", name="{letter}"),
        videos(root, "videos-raw/2019-08-02-vid01-cam{letter}.MOV"),
    ),
    "Anipose, numbers": lambda root: (
        toml(root / "calibration/calibration.toml", name="{next}"),
        videos(root, "videos-raw/vid01-cam{next}.avi"),
    ),
    "Caliscope": lambda root: (
        toml(root / "camera_array.toml", "cameras.{view}", tail=UNPLACED),
        toml(root / "camera_array_aniposelib.toml", name="cam_{view}"),
        (root / "calibration_report.json").write_text('{"error": 0.4}'),
        (root / "project_settings.toml").write_text("fps = 1\n"),
        videos(root, "cam_{view}.mp4"),
    ),
    "Caliscope, older": lambda root: (toml(root / "config.toml"), videos(root, "port_{view}.mp4")),
    "COLMAP": lambda root: (colmap(root / "sparse/0"), videos(root, "cam{view:02d}.mp4")),
    "COLMAP, text": lambda root: (colmap(root / "sparse", "cam{view:02d}/000000.png", binary=False), images(root)),
    "COLMAP, cam00/images": lambda root: (
        colmap(root / "colmap/sparse/0", "cam{view:02d}/images/0.png"),
        images(root, "cam{view:02d}/images/{frame}.png"),
    ),
    "COLMAP, numbered stills": lambda root: (colmap(root / "sparse/0", "cam{view}_0001.jpg"), videos(root)),
    "COLMAP beside what was made from it": lambda root: (
        colmap(root / "sparse/0"),
        images(root, "images/cam{view:02d}.png"),
        llff(root),
        transforms(root, "images/cam{view:02d}.png", timed=False, count=1),
        videos(root),
    ),
    "transforms": timed("images/cam{view}/{frame}.png"),
    "transforms, cam00/images": timed("cam{view}/images/{frame}.png"),
    "transforms, one folder": timed("images/cam{view:02d}_{frame:04d}.png", "./images/cam{view:02d}_{frame:04d}"),
    "transforms, frame first": timed("{frame:04d}_cam{view}.png"),
    "transforms, a folder a frame": timed("frame{frame}/cam{view}.png"),
    "transforms, from Windows": timed(
        "Bilder/Kamera ä{view}/f{frame}.PNG", "bilder\\kamera A\u0308{view}\\F{frame}.png"
    ),
}


def renumber(root):
    for view in reversed(VIEWS):
        (root / f"images/{view}").rename(root / f"images/{view + 1}")


@pytest.fixture
def root(tmp_path):
    return tmp_path / "project" / "my rig [é]"


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_rig(root, cache, layout):
    LAYOUTS[layout](root)
    for folder in [root, *(path for path in root.rglob("*") if path.is_dir())]:
        for stray in ".DS_Store", "Thumbs.db", "._cam00.mp4", "._000000.png", "._Calib.toml":
            (folder / stray).write_bytes(b"\0\5\26\7")
    rig = check(root, cache)
    assert rig.has_any_scale == layout.startswith("COLMAP")
    assert len(rig.notices) == layout.startswith("Pose2Sim,")


@pytest.mark.parametrize(
    "recordings", ["hdVideos/hd_00_{view:02d}.mp4", "hdImgs/00_{view:02d}/00_{view:02d}_{frame}.png"]
)
def test_panoptic_is_in_centimetres_and_lists_unrecorded_cameras(root, cache, recordings):
    panoptic(root)
    (videos if recordings.endswith("mp4") else images)(root, recordings)
    rig = check(root, cache, unit=0.01)
    assert (rig.metres_per_unit, rig.notices) == (0.01, ())


def test_llff_rows_go_to_the_recordings_present_in_name_order(root, cache):
    llff(root, unit=0.37)
    for view, name in zip(VIEWS, ("cam00", "cam01", "cam05", "cam19"), strict=True):
        write_video(root / f"{name}.mp4", view)
    assert check(root, cache, plain=True, unit=0.37).has_any_scale
    (root / "cam01.mp4").unlink()
    with pytest.raises(InputError, match="4 cameras, for 3 recordings"):
        read_rig(root)
    images(root, "cam{view:02d}/images/{frame}.png")
    check(root, cache, plain=True, unit=0.37)


def test_llff_sorts_names_as_text_and_says_so(root, cache):
    llff(root)
    for view, name in zip(VIEWS, ("cam1", "cam10", "cam2", "cam3"), strict=True):
        write_video(root / f"{name}.mp4", view)
    assert "cam1, cam10, cam2, cam3" in check(root, cache, plain=True, views=(0, 2, 3, 1)).notices[0]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("write", [np.save, lambda path, rows: path.write_bytes(pickle.dumps(rows))])
def test_a_pickle_is_never_opened(root, write):
    write(made(root / "poses_bounds.npy"), np.full((4, 17), Trap(root / "ran")))
    with pytest.raises(InputError, match=r"poses_bounds\.npy"):
        read_rig(root)
    assert not (root / "ran").exists()


def test_a_calibration_file_can_be_chosen_and_a_take_finds_its_projects(root, cache):
    toml(root / "calibration/old.toml", unit=2)
    toml(root / "calibration/new.toml")
    videos(root)
    with pytest.raises(InputError, match="several calibrations"):
        read_rig(root)
    check(root / "calibration/new.toml", cache)
    (root / "calibration/new.toml").write_text("[cam_0")
    with pytest.raises(InputError, match=r"new\.toml"):
        read_rig(root)
    toml(root.parent / "camera_array.toml", "cameras.{view}")
    videos(root.parent, "recordings/walk/cam_{view}.mp4")
    check(root.parent / "recordings/walk", cache)


def test_a_take_whose_timestamps_show_a_late_camera_is_refused(root, cache):
    def stamp(late):
        rows = [f"{view},{9000 + (frame + late * (view == 2)) / 25}" for frame in (2, 0, 1) for view in (*VIEWS, 7)]
        (root / "timestamps.csv").write_text("\n".join(["cam_id,frame_time", *rows]))

    LAYOUTS["Caliscope"](root)
    stamp(late=0.6)
    check(root, cache)
    stamp(late=5)
    with pytest.raises(InputError, match="cam_2 runs 5 frames behind cam_0"):
        read_rig(root)


def test_cameras_counted_from_0_are_not_paired_with_videos_counted_from_1(root):
    toml(root / "Calib.toml")
    videos(root, "videos/cam{next}.mp4")
    with pytest.raises(InputError, match="starts at cam_0 and the recordings at cam1"):
        read_rig(root)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("write", [easymocap, lambda root: toml(root / "calib.toml")])
def test_text_and_names_as_windows_saves_them(root, cache, write, encoding):
    write(root)
    for path in list(root.iterdir()):
        path.with_name(path.name.upper()).write_text(path.read_text(), encoding, newline="\r\n")
        path.unlink()
    videos(root, "Videos/CAM {view}.MP4")
    check(root, cache)


def test_names_as_macos_spells_them(root, cache):
    names = ["café", "côté", "façade", "über"]
    easymocap(root, names)
    for view, name in enumerate(names):
        write_video(root / unicodedata.normalize("NFD", f"videos/{name}.mov"), view)
    check(root, cache)


def tagged(orientation, quarters):
    def save(pixels, path):
        exif = Image.Exif()
        exif[0x0112] = orientation
        Image.fromarray(np.rot90(pixels, quarters)).save(path, exif=exif)

    return save


KINDS = {
    "grey.png": lambda pixels, path: save(pixels[..., 0], path),
    "16-bit grey.tif": lambda pixels, path: save(pixels[..., 0] * np.uint16(257), path),
    "16-bit colour.png": lambda pixels, path: path.write_bytes(cv2.imencode(".png", pixels * np.uint16(257))[1]),
    "alpha.png": lambda pixels, path: Image.fromarray(pixels).convert("RGBA").save(path),
    "phone.HEIC": lambda pixels, path: pillow_heif.from_pillow(Image.fromarray(pixels)).save(path),
    "twice the size.png": lambda pixels, path: save(pixels.repeat(2, 0).repeat(2, 1), path),
    "stored on its side.JPG": tagged(6, 1),
    "stored upside down.jpg": tagged(3, 2),
    "calibrated as stored.jpg": tagged(6, 0),
}


@pytest.mark.parametrize("kind", KINDS)
def test_one_camera_with_images_of_another_kind(root, cache, kind):
    easymocap(root)
    images(root)
    shutil.rmtree(root / "images/cam02")
    for frame in range(FRAMES):
        KINDS[kind](picture(2, frame), made(root / f"images/cam02/{frame} {kind}"))
    check(root, cache)


def test_colmap_takes_photos_as_they_are_stored(root, cache):
    colmap(root / "sparse/0")
    images(root, "images/cam{view:02d}/{frame}.jpg", tagged(3, 0))
    check(root, cache)


@pytest.mark.parametrize(("flag", "stored_turned"), [(-90, True), (180, True), (90, False)])
def test_videos_are_turned_the_way_that_was_calibrated(root, cache, flag, stored_turned):
    easymocap(root)
    videos(root, flag=flag, stored_turned=stored_turned)
    assert bool(check(root, cache).notices) != stored_turned


def test_stray_and_missing_images_never_shift_a_camera_in_time(root, cache):
    easymocap(root)
    images(root)
    for stray in "Folder.jpg", "000001.jpg":
        save(picture(0, 0), root / "images/cam01" / stray)
    assert "Leaving out 2" in check(root, cache).notices[0]
    save(picture(3, 1)[:-2], root / "images/cam03/000001.png")
    with pytest.raises(InputError, match=r"000001\.png is 64×30"):
        check(root, cache)
    (root / "images/cam03/000001.png").unlink()
    with pytest.raises(InputError, match=r"after .*cam03/000000\.png is missing"):
        read_rig(root)
    images(root)
    (root / "images/cam02/000000.png").unlink()
    check(root, cache, frames=(1, 2))
    images(root, "images/cam{view:02d}/{frame:06d}_mask.png")
    with pytest.raises(InputError, match="have one frame number"):
        read_rig(root)


def test_a_camera_that_lacks_both_ends_stays_in_step(root):
    easymocap(root)
    for view in VIEWS:
        for frame in range(2, 4) if view == 2 else range(6):
            save(picture(0, 0), made(root / f"images/cam{view:02d}/{frame}.png"))
    assert {tuple(path.stem for path in feed.files) for feed in read_rig(root).feeds} == {("2", "3")}


def test_rates_that_drift_apart_over_a_long_take_are_refused(root):
    easymocap(root)
    videos(root, frames=300)
    write_video(root / "videos/cam01.mp4", 1, frames=300, rate=Fraction(126, 5))
    with pytest.raises(InputError, match="one rate"):
        read_rig(root)


def test_transforms_name_the_image_that_is_gone(root, cache):
    timed("cam{view}/{frame}.png")(root)
    (root / "cam1/1.png").rename(root / "aside.png")
    with pytest.raises(InputError, match=r"cam1 has no image at time 0\.04"):
        read_rig(root)
    (root / "aside.png").rename(root / "cam1/1.png")
    (root / "cam2/2.png").unlink()
    check(root, cache, frames=(0, 1))


@pytest.mark.parametrize(("limit", "value"), [("MAX_CAMERAS", 3), ("MAX_FRAMES", 2), ("MAX_PIXELS", 2000)])
@pytest.mark.parametrize("layout", ["EasyMocap, videos", "EasyMocap, images", "transforms"])
def test_limits(root, monkeypatch, layout, limit, value):
    LAYOUTS[layout](root)
    monkeypatch.setattr(records, limit, value)
    with pytest.raises(InputError, match=f"past the limit of {value:,}"):
        read_rig(root)


def test_changed_input_or_settings_meet_no_stale_frames(root, cache):
    def key(resolution=WIDTH):
        return decode_rig(read_rig(root), cache, resolution=resolution, workers=Workers()).key

    toml(root / "calib.toml")
    videos(root)
    keys = [key(), key(WIDTH // 2)]
    assert key() == keys[0]
    toml(root / "calib.toml", unit=1.001)
    keys.append(key())
    video = root / "videos/cam03.mp4"
    before = video.stat()
    write_video(video, 0)
    os.utime(video, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len({*keys, key()}) == 4


@pytest.mark.parametrize("moving", [False, True])
def test_a_longer_take_costs_a_worker_no_more(tmp_path, moving):
    def footage(root, frames):
        if moving:
            images(root)
            transforms(root, "images/cam{view:02d}/{frame:06d}.png", drift=0.01, count=frames)
        else:
            easymocap(root)
            videos(root, frames=frames)
        return (
            decode_rig(read_rig(root), root / "cache", resolution=WIDTH, workers=Workers())
            .scaled(2)
            .shifted([(1, 0)] * 4)
        )

    short, long = (pickle.dumps(footage(tmp_path / f"{frames:02d}", frames)) for frames in (4, 40))
    assert len(long) == len(short)
    camera = pickle.loads(long).cameras[1][-1]
    np.testing.assert_allclose(camera.centre, 2 * (to_world(1)[:, 3] + 0.39 * moving))
    np.testing.assert_allclose((camera.lens.fx, camera.lens.cx), (71 + 0.39 * moving, 32.5))


@pytest.mark.parametrize(
    ("has_any_scale", "adult_unit", "unit", "said"),
    [
        (False, 1.04, 1, "in metres"),
        (False, 0.0019, 0.001, "in millimetres"),  # Children.
        (False, 0.0245, 0.0254, "in inches"),
        (False, 0.3, 0.3, "0.3 m"),
        (True, 0.0104, 0.01, "in centimetres"),
        (True, 1.9, 1.9, "1.9 m"),
        (True, 0.8, 0.8, "0.8 m"),
    ],
)
def test_the_unit_comes_from_the_peoples_size(has_any_scale, adult_unit, unit, said):
    rig = records.Rig(root=Path(), feeds=(), frame_rate=30, metres_per_unit=None, has_any_scale=has_any_scale)
    found, sentence = choose_unit(rig, adult_unit)
    assert found == unit and said in sentence
    assert choose_unit(replace(rig, metres_per_unit=0.01), adult_unit) == (0.01, None)
