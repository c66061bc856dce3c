"""What only the splats do, inside nerfstudio."""

import json
import shutil
import sys
from copy import deepcopy

import numpy as np
import open3d
import plyfile
import pytest
import torch
from nerfstudio.cameras.cameras import Cameras, CameraType
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.model_components.renderers import background_color_override_context
from nerfstudio.scripts import train
from nerfstudio.scripts.exporter import ExportGaussianSplat
from nerfstudio.viewer.utils import CameraState, get_camera
from skimage.metrics import peak_signal_noise_ratio as psnr

from nerfstudio_onthego.capture.layouts import read_capture
from nerfstudio_onthego.core.images import write_png
from nerfstudio_onthego.demo.capture import photograph
from nerfstudio_onthego.demo.scene import cast, courtyard
from nerfstudio_onthego.plugin.cameras import from_nerfstudio
from nerfstudio_onthego.plugin.runs import open_run
from nerfstudio_onthego.plugin.splat_method import onthego_splat
from nerfstudio_onthego.splats import twin
from nerfstudio_onthego.splats.gaussians import Gaussians


@pytest.fixture(scope="module")
def pipeline(splat_run):
    return open_run(splat_run)[1]


@pytest.fixture
def start(tiny_capture, tmp_path):
    """Trains in this process, without uncertainty, and returns the run's config."""

    def start(*, sh_degree=1, max_gaussians=1500, **settings):
        config = deepcopy(onthego_splat.config)
        model = config.pipeline.model
        model.use_uncertainty, model.sh_degree, model.max_gaussians = False, sh_degree, max_gaussians
        defaults = {"data": tiny_capture, "output_dir": tmp_path / "out", "vis": "tensorboard"}
        for name, value in (defaults | settings).items():
            setattr(config, name, value)
        train.main(config)
        return config

    return start


def trained_model(config):
    return open_run(config.get_base_dir() / "config.yml")[1].model


def test_densification_fills_the_cap(pipeline):
    assert 0.8 < pipeline.model.num_points / pipeline.model.config.max_gaussians <= 1


def read_standard_ply(path):
    """By the property names of the original 3D Gaussian splatting, which lists f_rest channel by channel."""
    rows = plyfile.PlyData.read(path)["vertex"].data

    def columns(names):
        return torch.tensor(np.array([rows[name] for name in names], np.float32).reshape(-1, len(rows)).T)

    def numbered(prefix):
        return columns(
            f"{prefix}_{index}" for index in range(sum(name.startswith(prefix) for name in rows.dtype.names))
        )

    rest = numbered("f_rest")
    rest = rest.reshape(len(rows), 3, rest.shape[1] // 3).mT
    return Gaussians(columns("xyz"), numbered("scale"), numbered("rot"), columns(["opacity"]), numbered("f_dc"), rest)


@pytest.mark.parametrize("degree", [0, 3])
def test_the_ply_renders_the_same_picture_elsewhere(splat_run, start, tmp_path, degree):
    config = splat_run if degree == 3 else start(sh_degree=0, max_num_iterations=20).get_base_dir() / "config.yml"
    ExportGaussianSplat(config, tmp_path).main()
    gaussians, pipeline = read_standard_ply(tmp_path / "splat.ply"), open_run(config)[1]
    camera = pipeline.datamanager.eval_dataset.cameras[:1]
    camera.rescale_output_resolution(48 / int(camera.width))  # The twin is slow.
    with background_color_override_context(torch.zeros(3)):
        expected = pipeline.model.get_outputs_for_camera(camera)["rgb"].cpu()
    found = twin.rasterise(gaussians, from_nerfstudio(camera), torch.zeros(3)).colour.permute(1, 2, 0).clamp(0, 1)
    assert gaussians.features_rest.shape[1] == (degree + 1) ** 2 - 1
    assert psnr(expected.numpy(), found.numpy()) > 55


def test_a_panorama_contains_the_perspective_view(pipeline):
    pose = pipeline.datamanager.eval_dataset.cameras.camera_to_worlds[:1]
    panorama = Cameras(pose, 200.0, 200.0, 200.0, 100.0, 400, 200, camera_type=CameraType.EQUIRECTANGULAR)
    narrow = Cameras(pose, 200 / np.pi, 200 / np.pi, 8.0, 8.0, 16, 16)
    wide, expected = (
        pipeline.model.get_outputs_for_camera(camera)["rgb"].cpu().numpy() for camera in (panorama, narrow)
    )
    assert psnr(expected, wide[92:108, 192:208]) > 25


def test_a_fisheye_has_the_perspective_view_at_its_centre(pipeline):
    pose = pipeline.datamanager.eval_dataset.cameras.camera_to_worlds[:1]
    kinds = CameraType.PERSPECTIVE, CameraType.FISHEYE
    cameras = (Cameras(pose, 128.0, 128.0, 15.5, 15.5, 31, 31, camera_type=kind) for kind in kinds)
    assert psnr(*(pipeline.model.get_outputs_for_camera(camera)["rgb"].cpu().numpy() for camera in cameras)) > 30


def test_a_camera_with_no_centre_is_refused(pipeline):
    camera = Cameras(torch.eye(4)[None, :3], 16.0, 16.0, 8.0, 8.0, 16, 16, camera_type=CameraType.ORTHOPHOTO)
    with pytest.raises(SystemExit, match="no single centre"):
        pipeline.model.get_outputs_for_camera(camera)


@pytest.mark.parametrize("kind", [CameraType.PERSPECTIVE, CameraType.FISHEYE, CameraType.EQUIRECTANGULAR])
def test_the_viewers_cameras_render(pipeline, kind):
    pose = pipeline.datamanager.eval_dataset.cameras.camera_to_worlds[0]
    camera = get_camera(CameraState(fov=0.7, aspect=1.5, c2w=pose, camera_type=kind), 31, 47)
    outputs = pipeline.model.get_outputs_for_camera(camera)
    assert [tuple(outputs[name].shape) for name in ("rgb", "depth")] == [(31, 47, 3), (31, 47, 1)]
    assert outputs["rgb"].std() > 0.03


def test_cropping_as_the_viewer_does(pipeline):
    model, camera = pipeline.model, pipeline.datamanager.eval_dataset.cameras[:1]
    before, red = model.get_outputs_for_camera(camera)["rgb"], torch.tensor([1.0, 0, 0])
    model.set_background(red)
    shares = []
    for side in 1e-6, 0.4, 1000.0:
        with background_color_override_context(red):
            rgb = model.get_outputs_for_camera(camera, OrientedBox.from_params((0.0,) * 3, (0.0,) * 3, (side,) * 3))[
                "rgb"
            ]
        shares.append((rgb.cpu() == red).all(-1).float().mean())
    assert shares[0] == 1 > shares[1] > shares[2] == 0
    assert torch.equal(model.get_outputs_for_camera(camera)["rgb"], before)


def test_a_resumed_run_ends_where_an_unbroken_one_does(start):
    """From the middle of a round of densification."""
    whole = start(max_num_iterations=150, steps_per_save=40, save_only_latest_checkpoint=False, timestamp="whole")
    resumed = start(max_num_iterations=150, load_dir=whole.get_checkpoint_dir(), load_step=40, timestamp="resumed")
    assert json.loads((resumed.get_base_dir() / "timing.json").read_text())["steps"] == 109
    assert all(map(torch.equal, trained_model(whole).gaussians, trained_model(resumed).gaussians))


def test_exposure_differences_are_absorbed(start, tiny_capture, tmp_path):
    folder = shutil.copytree(tiny_capture, tmp_path / "capture")
    photos = read_capture(folder).train
    gains = np.resize([1.0, 0.6, 0.8], len(photos))
    for photo, gain in zip(photos, gains, strict=True):
        write_png(photo.path, (gain * photograph(courtyard(), photo.camera)).astype(np.uint8))
    exposure = trained_model(start(data=folder, max_num_iterations=800)).exposure
    found = [exposure(torch.ones(3, 1, 1).to(exposure.log_gains), index).mean().item() for index in range(len(photos))]
    np.testing.assert_allclose(found, gains / np.exp(np.log(gains).mean()), rtol=0.1)


def test_the_captures_own_points_are_the_seeds(start, tiny_capture, tmp_path, monkeypatch):
    folder = shutil.copytree(tiny_capture, tmp_path / "capture")
    camera = read_capture(folder).train[7].camera
    directions = camera.directions(camera.lens.pixel_centres()[24::2, ::2]).reshape(-1, 3)
    points = camera.centre + directions * cast(courtyard(), camera.centre, directions)[0][:, None]
    open3d.io.write_point_cloud(
        str(folder / "points.ply"), open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points))
    )
    listing = json.loads((folder / "transforms.json").read_text())
    (folder / "transforms.json").write_text(json.dumps(listing | {"ply_file_path": "points.ply"}))
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    pipeline = open_run(start(data=folder, max_num_iterations=1, max_gaussians=10**5).get_base_dir() / "config.yml")[1]
    placed = torch.tensor(pipeline.datamanager.dataparser.frame.points(points)).float()
    assert (torch.cdist(placed, pipeline.model.means.cpu()).amin(1) < 1e-3).float().mean() > 0.7

    (folder / "points.ply").write_text("not a point cloud")
    with pytest.raises(SystemExit, match=r"^error: .*points\.ply cannot be read"):
        start(data=folder, timestamp="broken")


def test_a_useless_cap_is_refused(start):
    with pytest.raises(SystemExit, match=r"^error: A max-gaussians of -5"):
        start(max_gaussians=-5)
