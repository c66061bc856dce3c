"""nerfstudio's commands on a trained run of each model, judged against the generated scene's true look and shape."""

import json
import re
import shlex
import subprocess
import sys
import urllib.error
from pathlib import Path

import av
import numpy as np
import open3d
import pytest
import torch
import torchmetrics.image.lpip
import tyro
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.scripts.eval import ComputePSNR
from nerfstudio.scripts.exporter import Commands
from nerfstudio.scripts.render import DatasetRender, RenderCameraPath, RenderInterpolated, SpiralRender
from nerfstudio.viewer.utils import CameraState, get_camera

from nerfstudio_onthego.capture.layouts import read_capture
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.images import read_rgb
from nerfstudio_onthego.demo.scene import cast, courtyard
from nerfstudio_onthego.plugin import metrics
from nerfstudio_onthego.plugin.runs import open_run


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


def test_eval_agrees_with_the_export_and_reports_missing_lpips(either_run, exported, tmp_path, monkeypatch, capsys):
    def unreachable(**_):
        raise urllib.error.URLError("offline")

    monkeypatch.setattr(torchmetrics.image.lpip, "LearnedPerceptualImagePatchSimilarity", unreachable)
    metrics._lpips.cache_clear()
    ComputePSNR(either_run, tmp_path / "eval.json", tmp_path / "pictures").main()
    psnr = json.loads((tmp_path / "eval.json").read_text())["results"]["psnr"]
    scores = json.loads((exported / "scores.json").read_text())["photos"]
    assert psnr == pytest.approx(np.mean([score["psnr"] for score in scores if score["part"] == "test"]), abs=0.05)
    assert psnr > 19
    assert "LPIPS is left out" in capsys.readouterr().out


def test_render_dataset(either_run, exported, tmp_path):
    DatasetRender(either_run, output_path=tmp_path, image_format="png").main()
    assert {path.name for path in (tmp_path / "test").iterdir()} >= {"gt-rgb", "rgb", "depth", "accumulation"}
    pair = read_rgb(exported / "renders/0004.png"), read_rgb(tmp_path / "test/rgb/0004.png")
    assert np.abs(pair[0].astype(int) - pair[1]).mean() < 1


def test_render_paths(either_run, exported, tmp_path):
    RenderInterpolated(either_run, output_path=tmp_path / "between.mp4", interpolation_steps=3).main()
    SpiralRender(either_run, output_path=tmp_path / "spiral.mp4", seconds=1, frame_rate=3).main()
    for name in "between.mp4", "spiral.mp4":
        with av.open(tmp_path / name) as video:
            assert len(list(video.decode())) == 3

    expected = read_rgb(exported / "renders/0004.png")
    pose = open_run(either_run)[1].datamanager.eval_dataset.cameras.camera_to_worlds[0].flatten().tolist()
    key = {"camera_to_world": [*pose, 0, 0, 0, 1], "fov": np.degrees(2 * np.arctan(24 / 64)), "render_time": 0.5}
    path = {"render_height": expected.shape[0], "render_width": expected.shape[1], "seconds": 1, "camera_path": [key]}
    (tmp_path / "path.json").write_text(json.dumps(path))
    options = {"output_format": "images", "image_format": "png", "camera_path_filename": tmp_path / "path.json"}
    RenderCameraPath(either_run, output_path=tmp_path / "path", **options).main()
    assert np.abs(expected.astype(int) - read_rgb(tmp_path / "path/00000.png")).mean() < 1.5


def share_on_the_true_surface(points, run):
    """Of points in the scene's frame: how many lie within 15 % of the true depth in some camera."""
    frame = json.loads(run.with_name("dataparser_transforms.json").read_text())
    transform = np.array(frame["transform"])
    world = (np.asarray(points) / frame["scale"] - transform[:, 3]) @ transform[:, :3]
    centres = [photo.camera.centre for photo in read_capture(run.parents[4] / "capture").train[::4]]
    return (np.min([abs(cast(courtyard(), centre, world - centre)[0] - 1) for centre in centres], axis=0) < 0.15).mean()


def documented_exports():
    page = (Path(__file__).parents[2] / "docs/commands.md").read_text("utf-8")
    for line in re.findall(r"^ns-export (.*)", page, re.MULTILINE):
        for fixture, placeholder in ("run", "FIELD"), ("splat_run", "SPLATS"):
            if placeholder in line or "CONFIG" in line:
                yield fixture, line.replace(placeholder, "CONFIG")


@pytest.mark.parametrize(("fixture", "line"), list(documented_exports()))
def test_the_documented_ns_export_lines(request, tmp_path, fixture, line):
    """With smaller sizes, as befits the tiny scene; benchmarks/commands.py times them as they stand."""
    run = request.getfixturevalue(fixture)
    words = [str({"CONFIG": run, "OUT": tmp_path}.get(word, word)) for word in shlex.split(line)]
    exporter = tyro.cli(Commands, args=words)
    smaller = {"num_points": 1 if words[0] == "poisson" else 30_000, "num_rays_per_batch": 4096}
    smaller |= {"downscale_factor": 1, "resolution": 48, "target_num_faces": 500}
    vars(exporter).update({name: value for name, value in smaller.items() if hasattr(exporter, name)})
    exporter.main()

    (ply,) = tmp_path.glob("*.ply")
    cloud = open3d.io.read_point_cloud(str(ply))
    points = np.unique(cloud.points, axis=0)
    if words[0] == "pointcloud":
        assert 27_000 < len(points) < 30_000 + 4096
        np.testing.assert_allclose(np.linalg.norm(cloud.normals, axis=1), 1, atol=1e-3)
    if words[0] == "tsdf":
        points = points[np.abs(points).max(1) < 0.3]
    if "custom" in words:
        assert read_rgb(tmp_path / "material_0.png").std() > 10
    assert len(points) > 100
    assert share_on_the_true_surface(points, run) > {"tsdf": 0.7, "gaussian-splat": 0.5}.get(words[0], 0.6)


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


@pytest.mark.parametrize("package", ["nerfstudio_onthego", "u4d_method"])
def test_our_own_help_loads_no_numerical_library(package):
    script = f"import sys, {package}.cli; print({{'numpy', 'torch'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
