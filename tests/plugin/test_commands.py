"""Every command on one trained run, judged against the generated scene's true look and shape."""

import json
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
from pathlib import Path

import av
import numpy as np
import open3d
import psutil
import pytest
import torch
import torchmetrics.image.lpip
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.scripts.eval import ComputePSNR
from nerfstudio.scripts.exporter import ExportPointCloud, ExportPoissonMesh, ExportTSDFMesh
from nerfstudio.scripts.render import DatasetRender, RenderCameraPath, RenderInterpolated, SpiralRender
from nerfstudio.viewer.utils import CameraState, get_camera
from skimage.metrics import peak_signal_noise_ratio

from nerfstudio_onthego.capture.layouts import read_capture
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import read_rgb
from nerfstudio_onthego.demo.capture import photograph
from nerfstudio_onthego.demo.scene import cast, courtyard
from nerfstudio_onthego.plugin import metrics
from nerfstudio_onthego.plugin.export import export_run
from nerfstudio_onthego.plugin.runs import open_run


@pytest.fixture(scope="module")
def exported(run, command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    command("onthego", "export", "--load-config", run, "--output-dir", folder)
    return folder


def test_export_shows_the_scene_without_its_distractors(exported, tiny_capture):
    capture = read_capture(tiny_capture)
    assert [len(list((exported / kind).iterdir())) for kind in ("renders", "masks", "uncertainty")] == [16, 14, 14]
    photos = np.stack([read_rgb(photo.path) for photo in capture.train])
    clean = np.stack([photograph(courtyard(), photo.camera) for photo in capture.train])
    renders, masks = (
        np.stack([read_rgb(exported / kind / f"{photo.name}.png") for photo in capture.train])
        for kind in ("renders", "masks")
    )
    covered, found = np.abs(photos / 255 - clean / 255).max(-1) > 0.1, masks[..., 0] == 0
    assert (
        peak_signal_noise_ratio(clean[covered], renders[covered])
        > peak_signal_noise_ratio(clean[covered], photos[covered]) + 6
    )
    assert (covered & found).sum() / (covered | found).sum() > 0.45


def test_export_without_uncertainty_has_only_renders(start, tmp_path):
    export_run(start().get_base_dir() / "config.yml", tmp_path / "export")
    assert [path.name for path in (tmp_path / "export").iterdir()] == ["renders"]


@pytest.mark.parametrize("name", ["", "transforms.json"])
def test_export_will_not_write_into_the_capture(start, tiny_capture, name):
    with pytest.raises(InputError, match="holds the capture itself"):
        export_run(start(data=tiny_capture / name).get_base_dir() / "config.yml", tiny_capture)


def test_a_photo_in_both_parts_of_the_split_keeps_its_mask(start, tiny_capture, tmp_path):
    folder = shutil.copytree(tiny_capture, tmp_path / "capture")
    (folder / "split.json").write_text('{"clutter": [0, 1, 2], "extra": [2]}')
    config = start(data=folder, change=lambda config: setattr(config.pipeline.model, "use_uncertainty", True))
    export_run(config.get_base_dir() / "config.yml", tmp_path / "export")
    assert sorted(path.stem for path in (tmp_path / "export/masks").iterdir()) == ["0000", "0001", "0002"]


def test_a_damaged_checkpoint_is_named(start):
    config = start()
    (checkpoint,) = config.get_checkpoint_dir().iterdir()
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    with pytest.raises(InputError, match="ckpt is damaged"):
        open_run(config.get_base_dir() / "config.yml")


def test_the_viewers_camera_renders_with_a_photos_appearance(run):
    model = open_run(run)[1].model
    pose = torch.tensor([[1.0, 0, 0, 0], [0, 0, -1, -1], [0, 1, 0, 0]])
    camera = get_camera(CameraState(fov=0.7, aspect=1, c2w=pose, camera_type=CameraType.PERSPECTIVE, idx=1), 16, 16)
    model.field.appearance.data.zero_()
    plain = model.get_outputs_for_camera(camera)
    model.field.appearance.data[1, :3] = -14 / 13
    background = 0.5 * (1 - plain["accumulation"])
    expected = (plain["rgb"] - background) / np.e + background
    torch.testing.assert_close(model.get_outputs_for_camera(camera)["rgb"], expected, atol=0.03, rtol=0)
    camera.metadata["cam_idx"] = 14
    with pytest.raises(SystemExit, match="no training photo 14"):
        model.get_outputs_for_camera(camera)


def test_a_config_that_would_run_code_is_refused(tmp_path):
    (tmp_path / "config.yml").write_text(f"!!python/object/apply:os.mkdir [{json.dumps(str(tmp_path / 'ran'))}]")
    with pytest.raises(InputError, match=r"os\.mkdir"):
        open_run(tmp_path / "config.yml")
    assert not (tmp_path / "ran").exists()


def test_eval_agrees_with_the_export_and_reports_missing_lpips(
    run, exported, tiny_capture, tmp_path, monkeypatch, capsys
):
    def unreachable(**_):
        raise urllib.error.URLError("offline")

    monkeypatch.setattr(torchmetrics.image.lpip, "LearnedPerceptualImagePatchSimilarity", unreachable)
    metrics._lpips.cache_clear()
    ComputePSNR(run, tmp_path / "eval.json", tmp_path / "pictures").main()
    pairs = [
        [read_rgb(root / name) for root in (tiny_capture / "images", exported / "renders")]
        for name in ("0004.png", "0012.png")
    ]
    psnr = json.loads((tmp_path / "eval.json").read_text())["results"]["psnr"]
    assert psnr == pytest.approx(np.mean([peak_signal_noise_ratio(*pair) for pair in pairs]), abs=0.05)
    assert psnr > 19
    assert "LPIPS is left out" in capsys.readouterr().out


def test_render_dataset(run, exported, tmp_path):
    DatasetRender(run, output_path=tmp_path, image_format="png").main()
    assert {path.name for path in (tmp_path / "test").iterdir()} == {
        "gt-rgb",
        "rgb",
        "depth",
        "accumulation",
        "normals",
    }
    assert (
        peak_signal_noise_ratio(read_rgb(exported / "renders/0004.png"), read_rgb(tmp_path / "test/rgb/0004.png")) > 45
    )


def test_render_paths(run, exported, tmp_path):
    RenderInterpolated(run, output_path=tmp_path / "between.mp4", interpolation_steps=3).main()
    SpiralRender(run, output_path=tmp_path / "spiral.mp4", seconds=1, frame_rate=3).main()
    for name in "between.mp4", "spiral.mp4":
        with av.open(tmp_path / name) as video:
            assert len(list(video.decode())) == 3

    pose = [*open_run(run)[1].datamanager.eval_dataset.cameras.camera_to_worlds[0].flatten().tolist(), 0, 0, 0, 1]
    key = {"camera_to_world": pose, "fov": np.degrees(2 * np.arctan(24 / 64)), "render_time": 0.5}
    path = {"render_height": 48, "render_width": 64, "seconds": 1, "camera_path": [key]}
    (tmp_path / "path.json").write_text(json.dumps(path))
    options = {"output_format": "images", "image_format": "png", "camera_path_filename": tmp_path / "path.json"}
    RenderCameraPath(run, output_path=tmp_path / "path", **options).main()
    assert peak_signal_noise_ratio(read_rgb(exported / "renders/0004.png"), read_rgb(tmp_path / "path/00000.png")) > 40


def share_on_the_true_surface(points, run, tiny_capture):
    """Of points in the scene's frame: how many lie within 15 % of the true depth in some camera."""
    frame = json.loads(run.with_name("dataparser_transforms.json").read_text())
    transform = np.array(frame["transform"])
    world = (np.asarray(points) / frame["scale"] - transform[:, 3]) @ transform[:, :3]
    centres = [photo.camera.centre for photo in read_capture(tiny_capture).train[::4]]
    return (
        np.min([np.abs(cast(courtyard(), centre, world - centre)[0] - 1) for centre in centres], axis=0) < 0.15
    ).mean()


def test_export_pointcloud(run, tiny_capture, tmp_path):
    ExportPointCloud(run, tmp_path, num_points=60_000, num_rays_per_batch=4096).main()
    cloud = open3d.io.read_point_cloud(str(tmp_path / "point_cloud.ply"))
    assert 55_000 < len(np.unique(cloud.points, axis=0)) < 60_000 + 4096
    assert share_on_the_true_surface(cloud.points, run, tiny_capture) > 0.7
    np.testing.assert_allclose(np.linalg.norm(cloud.normals, axis=1), 1, atol=1e-3)


def test_export_poisson(run, tiny_capture, tmp_path):
    ExportPoissonMesh(run, tmp_path, num_points=4000, num_rays_per_batch=4096, texture_method="point_cloud").main()
    mesh = open3d.io.read_triangle_mesh(str(tmp_path / "poisson_mesh.ply"))
    assert share_on_the_true_surface(mesh.vertices, run, tiny_capture) > 0.6


def test_export_tsdf_with_texture(run, tiny_capture, tmp_path):
    ExportTSDFMesh(
        run, tmp_path, downscale_factor=1, resolution=48, unwrap_method="custom", target_num_faces=500
    ).main()
    vertices = np.asarray(open3d.io.read_triangle_mesh(str(tmp_path / "tsdf_mesh.ply")).vertices)
    subject = vertices[np.abs(vertices).max(1) < 0.3]
    assert len(subject) > 100
    assert share_on_the_true_surface(subject, run, tiny_capture) > 0.7
    assert read_rgb(tmp_path / "material_0.png").std() > 10


def test_the_viewer_listens_on_loopback_only(run):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    words = [Path(sys.executable).with_name("ns-viewer"), "--load-config", run, "--viewer.websocket-port", str(port)]
    viewer, addresses, deadline = psutil.Popen(words, stdout=subprocess.DEVNULL), set(), time.monotonic() + 120
    try:
        while not addresses and viewer.poll() is None and time.monotonic() < deadline:
            time.sleep(0.2)
            addresses = {tuple(link.laddr) for link in viewer.net_connections() if link.status == "LISTEN"}
        time.sleep(2)
        assert viewer.poll() is None
        assert {tuple(link.laddr) for link in viewer.net_connections() if link.status == "LISTEN"} == {
            ("127.0.0.1", port)
        }
    finally:
        viewer.kill()
        viewer.wait()


def test_entry_points_load_no_heavy_library():
    script = """
import sys
from importlib.metadata import entry_points
import nerfstudio.engine.trainer
before = set(sys.modules)
methods = [entry.load() for entry in entry_points(group="nerfstudio.method_configs")]
print(len(methods), sorted({"numba", "transformers", "open3d", "dask", "pycolmap"} & (set(sys.modules) - before)))
"""
    count, loaded = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split(" ", 1)
    assert int(count) >= 1
    assert loaded == "[]"
