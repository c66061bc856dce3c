"""PNG files, colourings and the report."""

import io
import json
import shutil
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from nerfstudio_onthego.core.errors import InputError
from u4d_method.export import agreement
from u4d_method.export.agreement import count_pixels
from u4d_method.export.colours import TOP_SPEED, rainbow
from u4d_method.export.files import export
from u4d_method.export.findings import MEASURES, frame_findings, instance_findings, list_frames
from u4d_method.export.framing import orbiting
from u4d_method.export.png import encode_png
from u4d_method.export.render import Renderer
from u4d_method.surface.mesh import RayCaster

sides = st.integers(1, 9)


@given(arrays(st.sampled_from(["u1", "<u2", ">u2"]), st.tuples(sides, sides) | st.tuples(sides, sides, st.just(3))))
def test_png_is_read_back_by_opencv_and_pillow(pixels):
    encoded = encode_png(pixels)
    Image.open(io.BytesIO(encoded)).verify()
    decoded = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_UNCHANGED)
    assert decoded.itemsize == pixels.itemsize
    assert np.array_equal(decoded[..., ::-1] if pixels.ndim == 3 else decoded, pixels)


@given(arrays(np.uint8, (2, 5, 6), elements=st.sampled_from([0, 1, 2, 255])))
def test_pixel_counts(pictures):
    counts = count_pixels(*pictures)
    for instance in (1, 2, 255):
        assert counts[instance].tolist() == [(pictures == instance).all(0).sum(), (pictures == instance).any(0).sum()]


def test_speed_is_in_metres_a_second_also_where_faces_change(take):
    renderer = Renderer(take)
    first, ball, _ = renderer.instances
    for frame in first.frames:
        assert np.allclose(renderer.speeds(first, frame), 1, atol=1e-4)
    assert np.allclose(renderer.colours(first, 4, "motion"), rainbow(np.array(1 / TOP_SPEED)), atol=0.03)
    assert not renderer.speeds(ball, 7).any()


def test_key_frame_colours_stay_on_their_vertices_while_the_faces_last(take):
    renderer = Renderer(take)
    first = renderer.instances[0]
    assert [renderer.anchor(first, frame) for frame in first.frames] == [0] * 5 + [5] * 2 + [7] * 5
    start, later = (renderer.colours(first, frame, "key_frames") for frame in (0, 4))
    assert np.array_equal(start, later) and start.std(0).min() > 0.1


@pytest.mark.parametrize("turn", [0, 0.3, 0.75])
def test_an_orbiting_camera_stands_upright_and_sees_everything(take, turn):
    points = Renderer(take).at(2).mesh.vertices
    camera = orbiting(take, points, turn, side=100, margin=0)
    pixels = camera.project(points)[0]
    assert pixels.min() >= 0 and pixels.max() <= 100 and np.ptp(pixels, axis=0).max() > 45
    right, down, _ = take.scene["up"] @ camera.to_world[:3, :3]
    assert abs(right) < 1e-9 and down < -0.9 and np.isclose(np.linalg.det(camera.to_world), 1)


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.sources, self.text, self.concerns = [], [], "", []
        self.feed((folder / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data
        if self.tags[-1:] == ["li"] and data.strip():
            self.concerns.append(data)


def test_the_report_needs_no_other_file_and_names_stay_text(take, take_export):
    page = Page(take_export)
    assert all(name in page.text for name in [*take.names, "<script>rig</script>"]) and "script" not in page.tags
    assert len(page.sources) > 6 and all(source.startswith("data:image/") for source in page.sources)


def test_the_report_names_the_camera_and_the_frames_that_went_badly(store_take, tmp_path):
    def spoil(labels, view, frame):
        return np.roll(labels, 9, axis=1) if view == 0 and frame in (3, 4) else labels

    instances = {1: ("person", list(range(5)), [0]), 2: ("chair", [], [])}
    take = store_take(tmp_path / "take", instances=instances, frames=5, spoil=spoil)
    np.save(take.errors_path, np.outer([0.01, 0.05, 0.01, np.nan, 0.01], np.ones(3)))
    take.log_path.write_text(json.dumps({"stages": {"Meshing": {"elapsed": 7}}, "notices": ["Cut to 5 frames."]}))
    export(take, tmp_path / "export")
    page = Page(tmp_path / "export")
    assert "13 of the 15 images" in page.text
    assert [concern.split(":")[0] for concern in page.concerns if "Camera" in concern] == ["Camera cam0"]
    assert "frames 3–4" in "".join(page.concerns) and "chair_2 has no mesh" in page.text
    assert all(text in page.text for text in ("disagreement is poor in frame 1.", "Meshing7.0 s", "Cut to 5 frames."))


def test_a_take_too_small_to_judge_is_not_called_good(store_take, tmp_path, monkeypatch):
    monkeypatch.setattr(agreement, "_FEWEST_PIXELS", 128 * 96)
    export(store_take(tmp_path / "take", instances={1: ("person", [0, 1], [0])}, frames=2), tmp_path / "export")
    page = Page(tmp_path / "export")
    assert "could not be compared" in page.text and "large enough" in page.concerns[0]


@pytest.mark.parametrize("first_release", [False, True])
def test_a_shorter_take_replaces_an_export_but_not_the_users_files(store_take, take_export, tmp_path, first_release):
    folder = shutil.copytree(take_export, tmp_path / "export")
    for name in (".export.json", "scene.usdc", "scene.glb", "report.html") if first_release else ():
        (folder / name).unlink()
    mine = [folder / name for name in ("meshes/2/edited.blend", "masks/cam0/000099.png", "flow/notes.txt")]
    for path in mine:
        path.write_text("mine")
    export(store_take(tmp_path / "take", instances={1: ("person", [0, 1], [0])}, frames=2), folder)
    assert all(path.read_text() == "mine" for path in mine)
    assert {path.stem for path in folder.rglob("0*")} == {"000000", "000001", "000099"}
    assert {path.name for path in (folder / "meshes").iterdir()} == {"1", "2"}


def test_another_runs_reconstruction_is_not_taken_for_an_export(take, tmp_path):
    with pytest.raises(InputError, match=r"scene\.json, which is not from an export"):
        export(take, shutil.copytree(take.folder, tmp_path / "other"))


def test_a_good_take_whose_faces_change(store_take, tmp_path):
    take = store_take(tmp_path / "take", instances={1: ("person", list(range(6)), [0, 5])}, frames=6)
    np.save(take.errors_path, np.full((6, 3), 0.01))
    before, after = take.surface(1, 4), take.surface(1, 5).mesh
    moved = before.mesh.vertices + np.array([0, 0, 1 / 25])
    triangles, weights = RayCaster([after]).closest(moved)
    np.savez(take.mesh_path(1, 4), **np.load(take.mesh_path(1, 4)), next_triangles=triangles, next_weights=weights)
    export(take, tmp_path / "export")
    page = Page(tmp_path / "export")
    assert "The take went well" in page.text and not page.concerns
    (path,) = tmp_path.glob("export/correspondence/*/*")
    links, mesh = np.load(path), trimesh.load(tmp_path / f"export/meshes/1/{path.stem}.ply", process=False)
    assert np.allclose((mesh.triangles[links["triangles"]] * links["weights"][..., None]).sum(1), moved, atol=1e-4)


def test_a_measure_that_is_bad_throughout_blames_no_frame():
    steady = {key: np.array([measure.bad] * 3 + [np.nan]) for key, measure in MEASURES.items()}
    (finding,) = frame_findings(steady | {"projection_error_cm": steady["projection_error_cm"] * [1.2, 1.3, 1.4, 1]})
    assert "in a typical frame" in finding


def test_findings_on_an_instance(take):
    volumes, overlaps = np.array([70, 71, 40, np.nan, 70, 69, 110]), np.array([0.9, 0.5, 0.6, np.nan, 0.9, 0.9, 0.9])
    fit, size = instance_findings(Renderer(take).instances[0], overlaps, volumes)
    assert "frames 1–2." in fit and "frames 2, 6." in size
    assert list_frames(list(range(0, 20, 2))) == "frames 0, 2, 4, 6, 8 and 5 more"
