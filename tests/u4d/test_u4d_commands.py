"""The real commands on the generated rig, scored against its truth."""

import json
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import cv2
import msgspec
import numpy as np
import pytest
import torch
import trimesh
import tyro
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.scripts.eval import ComputePSNR
from nerfstudio.scripts.exporter import Commands
from nerfstudio.scripts.render import DatasetRender
from nerfstudio.viewer.viewer import Viewer
from scipy.spatial import KDTree

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.plugin.runs import open_run
from u4d_method import api
from u4d_method.export.colours import palette
from u4d_method.pipeline import reconstruct
from u4d_method.plugin.demo import contact_sheet
from u4d_method.settings import MethodConfig

MANUAL = Path(__file__).parents[2] / "docs/u4d-outputs.md"


@pytest.fixture(scope="module")
def run(command, tiny_rig, tmp_path_factory):
    """A run whose rig is gone."""
    folder = tmp_path_factory.mktemp("u4d")
    rig = shutil.copytree(tiny_rig, folder / "take")
    command("ns-train", "u4d", "--data", "take", "--output-dir", "out", "--timestamp", "one", cwd=folder)
    assert sorted(p.relative_to(rig) for p in rig.rglob("*")) == sorted(
        p.relative_to(tiny_rig) for p in tiny_rig.rglob("*")
    )
    shutil.rmtree(rig)
    return folder / "out/take/u4d/one"


@pytest.fixture(scope="module")
def exported(command, run):
    command("u4d", "export", "--load-config", run / "config.yml", "--output-dir", run.parent / "export")
    return run.parent / "export"


@pytest.fixture(scope="module")
def description(exported):
    return json.loads((exported / "scene.json").read_text())


@pytest.fixture(scope="module")
def ids(description, scene):
    """Our id for each true label."""
    places = np.array([np.mean(instance["joints"][0], axis=0) for instance in description["instances"]])
    nearest = KDTree(places).query([actor.joints[0].mean(0) for actor in scene.actors])[1]
    return np.array([0, *(description["instances"][index]["id"] for index in nearest)])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def distance_to_truth(points, scene, frame):
    meshes = [scene.mesh(actor, frame) for actor in scene.actors]
    samples = [trimesh.sample.sample_surface(trimesh.Trimesh(m.vertices, m.faces), 40000, seed=0)[0] for m in meshes]
    return KDTree(np.concatenate(samples)).query(points)[0]


def test_scene_description(description):
    assert [instance["class"] for instance in description["instances"]] == ["person", "person", "object"]
    assert (description["format_version"], description["frame_rate"], description["up"]) == (1, 30, [0, 0, 1])
    assert description["key_frames"][0] == 0
    assert np.shape(description["instances"][0]["joints"]) == (4, 17, 3)


def test_masks_depth_and_flow_match_the_truth(exported, ids, sights):
    for frame in (0, 2):
        for view, truth in enumerate(sights[frame]):
            mask, depth, flow = (
                cv2.imread(str(exported / kind / f"cam{view}/{frame:06d}.png"), cv2.IMREAD_UNCHANGED)
                for kind in ("masks", "depth", "flow")
            )
            right = (mask == ids[truth.labels]) & (mask > 0)
            assert right.sum() / ((mask > 0) | (truth.labels > 0)).sum() > 0.88
            assert np.median(np.abs(depth / 1000 - truth.depth)[right]) < 0.025
            assert np.linalg.norm((flow[..., :0:-1] - 2.0**15) / 64 - truth.flow, axis=-1)[right].mean() < 0.6
            assert ((flow[..., 0] > 0) == (mask > 0)).all()


def test_meshes_are_closed_coloured_and_follow_the_surface(exported, ids, scene):
    for actor in scene.actors:
        first, last = (trimesh.load(exported / f"meshes/{ids[actor.id]}/{f:06d}.ply", process=False) for f in (0, 3))
        assert first.is_watertight and first.volume > 0 and (first.faces == last.faces).all()
        assert np.median(distance_to_truth(last.vertices, scene, 3)) < 0.015
        start, end = (scene.mesh(actor, frame).vertices for frame in (0, 3))
        true_motion = (end - start)[KDTree(start).query(first.vertices)[1]]
        assert np.linalg.norm(last.vertices - first.vertices - true_motion, axis=1).mean() < 0.025
    red, green, blue = last.visual.vertex_colors[:, :3].mean(0)
    assert red > green > blue


def test_a_second_run_reuses_the_cache_wherever_the_rig_lies(run, tiny_rig, tmp_path):
    cache = run.parents[2] / "cache"
    before = set(cache.rglob("*"))
    again = reconstruct(tiny_rig, tmp_path / "again", cache, MethodConfig(workers=1))
    assert set(cache.rglob("*")) == before
    assert again.scene == json.loads((run / "reconstruction/scene.json").read_text())


def test_export_replaces_that_of_the_first_release_and_no_other_files(run, exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "again")
    for name in ".export.json", "scene.usdc", "report.html":
        (folder / name).unlink()
    shutil.rmtree(folder / "correspondence", ignore_errors=True)
    with pytest.raises(InputError, match=r"scene\.glb, which is not from an export"):
        api.load(run / "config.yml").export(folder)
    (folder / "scene.glb").rename(folder / "mine.glb")
    api.load(run / "instants/000001.yml").export(folder)
    assert {p.relative_to(folder) for p in folder.rglob("*")} == {
        Path("mine.glb"),
        *(p.relative_to(exported) for p in exported.rglob("*")),
    }


def test_export_stays_out_of_the_rig_and_the_reconstruction(run, tmp_path):
    opened = replace(api.load(run / "config.yml"), data=tmp_path)
    for folder in tmp_path, tmp_path / "masks", run / "reconstruction/meshes":
        with pytest.raises(InputError, match="is part of"):
            opened.export(folder)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "not a run"),
        ("a: [", "cannot be read"),
        ("method_name: onthego-splat", "onthego export"),
        ("method_name: nerfacto", "nerfacto. Pass the config.yml that ns-train u4d"),
        (None, "holds no"),
    ],
)
def test_what_is_not_a_finished_run_is_refused(run, tmp_path, text, complaint):
    unfinished = (run / "config.yml").read_text().replace("- reconstruction", "- gone")
    (tmp_path / "config.yml").write_text(unfinished if text is None else text)
    with pytest.raises(InputError, match=complaint):
        api.load(tmp_path / "config.yml")


def test_the_documented_python_example(run, tiny_rig, exported, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(api, "MethodConfig", lambda: MethodConfig(workers=1))
    Path("my-rig").symlink_to(tiny_rig)
    shutil.copytree(run.parents[2] / "cache", "outputs/cache")
    (example,) = re.findall(r"```python\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)
    exec(example, names := {})
    assert re.search(r"person_1 moves 0\.\d+ m", capsys.readouterr().out)
    assert Path("export/scene.glb").read_bytes() == (exported / "scene.glb").read_bytes()
    opened, drawn = names["run"], np.ptp(names["picture"], axis=-1) > 0
    masked = opened.maps("cam0", 0).labels > 0
    assert (drawn & masked).sum() / (drawn | masked).sum() > 0.8
    assert np.abs(opened.render("cam0", 0) - opened.photo("cam0", 0).astype(int))[drawn].mean() < 25
    for camera, frame in ("cam9", 0), ("cam0", -1), ("cam0", 4):
        with pytest.raises(api.InputError, match="has no"):
            opened.render(camera, frame)
    with pytest.raises(api.InputError, match=r"no colouring 'key frames'.*key_frames"):
        opened.render("cam0", 0, colouring="key frames")


def test_the_demos_picture(run):
    sheet = contact_sheet(api.load(run / "config.yml"))
    assert sheet.shape == (3 * 240, 4 * 280, 3) and all(row.std() > 10 for row in np.split(sheet, 3))


def test_the_model_follows_the_cameras_time(run, sights):
    _, pipeline = open_run(run / "config.yml")
    camera = pipeline.datamanager.train_dataset.cameras[0:1]
    assert pipeline.datamanager.includes_time
    for time, frame in ((None, 0), (1.0, 3)):
        camera.times = None if time is None else torch.tensor([[time]])
        outputs = pipeline.model.get_outputs_for_camera(camera)
        drawn = outputs["accumulation"][..., 0].numpy(force=True) > 0
        overlaps = [(drawn & (seen[0].labels > 0)).sum() / (drawn | (seen[0].labels > 0)).sum() for seen in sights]
        assert np.argmax(overlaps) == frame and max(overlaps) > 0.8
    colours = [len(outputs[name].reshape(-1, 3).unique(dim=0)) for name in ("instance", "class")]
    assert colours == [4, 3]


def test_drawing_for_a_camera_agrees_with_casting_its_rays(run):
    _, pipeline = open_run(run / "config.yml")
    camera, model = pipeline.datamanager.train_dataset.cameras[1:2], pipeline.model
    for kind in CameraType.PERSPECTIVE, CameraType.FISHEYE:
        camera.camera_type[:] = kind.value
        drawn, cast = model.get_outputs_for_camera(camera), model(camera.generate_rays(0))
        assert len(drawn) == 8 and 0.03 < cast["accumulation"].mean() < 0.5
        for name, picture in drawn.items():
            assert picture.shape == cast[name].shape and ((picture - cast[name]).abs() > 0.01).float().mean() < 0.002
    upper = OrientedBox(torch.eye(3), torch.tensor([0, 0, 1.0]), torch.full([3], 2.0))
    kept = model.get_outputs_for_camera(camera, upper)["accumulation"]
    rays = camera.generate_rays(0)
    above = (rays.origins + rays.directions * cast["depth"])[..., 2:] > 0
    assert kept.any() and (kept != cast["accumulation"] * above).sum() < 5


def test_the_viewer_in_a_browser(run):
    """The page is driven for real. Its pictures are read as they arrive, since drawing them takes a CPU too long."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    config, pipeline = open_run(run / "config.yml")
    viewer, pictures = Viewer(replace(config.viewer, websocket_port=free_port()), run / "log", run, pipeline), []

    def receive(payload):
        for message in msgspec.msgpack.decode(payload):
            if message["type"] == "BackgroundImageMessage":
                pictures.append(cv2.imdecode(np.frombuffer(message["rgb_bytes"], np.uint8), cv2.IMREAD_COLOR))

    def until(holds):
        for _ in range(600):
            page.wait_for_timeout(100)
            if pictures and holds():
                return
        pytest.fail("the viewer never showed that")

    def share(colour):
        rgb = pictures[-1][::2, ::2, ::-1].astype(float)
        return (np.abs(rgb / (rgb.max(-1, keepdims=True) + 1) - colour).max(-1) < 0.1).mean()

    def redness():
        return (pictures[-1][..., 2].astype(int) - pictures[-1][..., :2].max(-1) > 70).sum()

    def click(label):
        page.get_by_text(label, exact=True).first.dispatch_event("click")

    viewer.control_panel._max_res.value = 264
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with playwright.sync_playwright() as driver, ExitStack() as stack:
        stack.callback(viewer.viser_server.stop)
        stack.callback(setattr, pipeline.model.panel.playing, "value", False)
        browser = driver.chromium.launch(executable_path=chromium, args=[*offline, "--enable-unsafe-swiftshader"])
        stack.callback(browser.close)
        page = browser.new_page(viewport={"width": 700, "height": 400})
        page.set_default_timeout(120_000)  # Without a GPU the page is slow to start.
        page.add_init_script("requestAnimationFrame = call => setTimeout(() => call(performance.now()), 500)")
        page.on("websocket", lambda socket: socket.on("framereceived", receive))
        page.goto(f"http://127.0.0.1:{viewer.config.websocket_port}")
        page.get_by_label("Colour by").first.dispatch_event("click")
        page.get_by_role("option", name="instance").dispatch_event("click")
        until(lambda: share(palette(1)) > 0.02 and share(palette(2)) > 0.02)
        click("person_1")
        until(lambda: share(palette(1)) < 0.001 and share(palette(2)) > 0.02)
        assert redness() == 0
        click("Skeletons")
        until(lambda: redness() > 30)
        pictures.clear()
        click("Play")
        until(lambda: len({picture.tobytes() for picture in pictures}) >= 4)
        assert {max(picture.shape) for picture in pictures} == {264}


def test_eval_and_render(run, tmp_path):
    ComputePSNR(run / "config.yml", tmp_path / "metrics.json").main()
    metrics = json.loads((tmp_path / "metrics.json").read_text())["results"]
    assert metrics["psnr"] > 18 and metrics["silhouette_iou"] > 0.8
    assert 0 < metrics["projection_error_cm"] < 3 and 0.8 < metrics["carried_mask_iou"] < 1
    DatasetRender(run / "instants/000002.yml", tmp_path, split="train", rendered_output_names=["instance"]).main()
    assert sorted(path.parent.name for path in tmp_path.rglob("000002.*")) == [f"cam{view}" for view in range(5)]


@pytest.mark.parametrize("line", re.findall(r"^ns-export (.*)", MANUAL.read_text("utf-8"), re.MULTILINE))
def test_the_documented_ns_export_lines_see_the_chosen_instant(run, scene, tmp_path, line):
    places = {"CONFIG": run / "instants/000003.yml", "OUT": tmp_path}
    exporter = tyro.cli(Commands, args=[str(places.get(word, word)) for word in line.split()])
    smaller = {"num_points": 3000, "num_rays_per_batch": 3000, "resolution": 64, "downscale_factor": 1}
    replace(exporter, **{name: value for name, value in smaller.items() if hasattr(exporter, name)}).main()
    (written,) = tmp_path.glob("*.ply")
    frame = json.loads((run / "dataparser_transforms.json").read_text())
    transform = np.array(frame["transform"])
    points = (trimesh.load(written).vertices / frame["scale"] - transform[:, 3]) @ transform[:, :3]
    chosen, other = (np.median(distance_to_truth(points, scene, frame)) for frame in (3, 0))
    assert chosen < min(other, 0.03)


def test_exporting_does_without_torch():
    script = "import sys, u4d_method.api; assert not {'torch', 'nerfstudio', 'open3d', 'dask'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parent)


def test_the_entry_points_import_nothing_heavy():
    script = (
        "import sys, u4d_method.cli; assert 'numpy' not in sys.modules; import u4d_method.plugin.method;"
        "assert not {'numba', 'transformers', 'open3d', 'maxflow', 'av', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parent)
