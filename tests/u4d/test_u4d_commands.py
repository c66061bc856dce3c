"""The real commands on the generated rig, scored against its truth."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import trimesh
from nerfstudio.scripts.eval import ComputePSNR
from nerfstudio.scripts.exporter import ExportPointCloud, ExportPoissonMesh, ExportTSDFMesh
from nerfstudio.scripts.render import DatasetRender
from scipy.spatial import KDTree

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.plugin.runs import open_run
from u4d_method.pipeline import reconstruct
from u4d_method.plugin.commands import export_run
from u4d_method.settings import MethodConfig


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


def test_export_replaces_its_own_files_and_no_others(run, exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "again")
    (folder / "meshes/9").mkdir()
    export_run(run / "config.yml", folder)
    assert not (folder / "meshes/9").exists() and (folder / "meshes/1/000003.ply").exists()
    (tmp_path / "masks").mkdir()
    with pytest.raises(InputError, match="not from an export"):
        export_run(run / "config.yml", tmp_path)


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


def test_eval_and_render(run, tmp_path):
    ComputePSNR(run / "config.yml", tmp_path / "metrics.json").main()
    metrics = json.loads((tmp_path / "metrics.json").read_text())["results"]
    assert metrics["psnr"] > 18 and metrics["silhouette_iou"] > 0.8
    DatasetRender(run / "instants/000002.yml", tmp_path, split="train", rendered_output_names=["instance"]).main()
    assert sorted(path.parent.name for path in tmp_path.rglob("000002.*")) == [f"cam{view}" for view in range(5)]


@pytest.mark.parametrize(
    ("exporter", "options", "name"),
    [
        (ExportPointCloud, {"num_points": 5000}, "point_cloud.ply"),
        (
            ExportPoissonMesh,
            {"num_points": 3000, "num_rays_per_batch": 3000, "texture_method": "point_cloud"},
            "poisson_mesh.ply",
        ),
        (ExportTSDFMesh, {"resolution": 64, "downscale_factor": 1, "texture_method": "tsdf"}, "tsdf_mesh.ply"),
    ],
)
def test_ns_export_sees_the_chosen_instant(run, scene, tmp_path, exporter, options, name):
    exporter(run / "instants/000003.yml", tmp_path, **options).main()
    frame = json.loads((run / "dataparser_transforms.json").read_text())
    transform = np.array(frame["transform"])
    points = (trimesh.load(tmp_path / name).vertices / frame["scale"] - transform[:, 3]) @ transform[:, :3]
    chosen, other = (np.median(distance_to_truth(points, scene, frame)) for frame in (3, 0))
    assert chosen < min(other, 0.03)


def test_the_entry_points_import_nothing_heavy():
    script = (
        "import sys, u4d_method.cli; assert 'numpy' not in sys.modules; import u4d_method.plugin.method;"
        "assert not {'numba', 'transformers', 'open3d', 'maxflow', 'av', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parent)
