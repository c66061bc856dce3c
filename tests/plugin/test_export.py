"""`onthego export` and the Python API, judged against the generated scene's true look and shape."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import open3d
import pytest
from skimage.metrics import peak_signal_noise_ratio as psnr

from nerfstudio_onthego import api, cli
from nerfstudio_onthego.capture.layouts import read_capture
from nerfstudio_onthego.core.images import read_rgb, write_png
from nerfstudio_onthego.demo.capture import photograph
from nerfstudio_onthego.demo.scene import cast, courtyard


def config_path(config):
    return config.get_base_dir() / "config.yml"


def names_in(folder):
    return {path.name for path in folder.glob("[!.]*")}


def test_export_shows_the_scene_without_its_distractors(exported, capture):
    photos = read_capture(capture).train
    assert names_in(exported / "renders") == names_in(capture / "images")
    assert names_in(exported / "masks") == names_in(exported / "uncertainty") == {photo.path.name for photo in photos}
    seen = np.stack([read_rgb(photo.path) for photo in photos])
    clean = np.stack([photograph(courtyard(), photo.camera) for photo in photos])
    renders, masks = (
        np.stack([read_rgb(exported / kind / f"{photo.name}.png") for photo in photos]) for kind in ("renders", "masks")
    )
    covered, found = np.abs(seen / 255 - clean / 255).max(-1) > 0.1, masks[..., 0] == 0
    assert psnr(clean[covered], renders[covered]) > psnr(clean[covered], seen[covered]) + 5
    assert (covered & found).sum() / (covered | found).sum() > 0.4


def test_the_scores_and_the_report_are_those_of_the_pictures(exported, capture):
    listing, page = json.loads((exported / "scores.json").read_text()), (exported / "report.html").read_text("utf-8")
    assert listing["format_version"] == 1
    assert {f"{score['name']}.png" for score in listing["photos"]} == names_in(capture / "images")
    for score in listing["photos"]:
        name = f"{score['name']}.png"
        photo, render = read_rgb(capture / "images" / name), read_rgb(exported / "renders" / name)
        static = read_rgb(exported / "masks" / name) > 0 if score["part"] == "train" else photo >= 0
        assert score["psnr"] == pytest.approx(psnr(photo[static], render[static]), abs=0.01)
        assert (score["masked"] or 0) == pytest.approx(1 - static.mean(), abs=0.001)
        assert f"<td>{score['psnr']:.1f} dB" in page
    assert "Colour loss" in page
    assert not re.search(r'(src|href)="(?!data:)', page)


def test_the_mesh_has_the_true_shape_and_colours_in_the_captures_frame(exported, capture):
    mesh = open3d.t.io.read_triangle_mesh(str(exported / "mesh.ply"))
    caster = open3d.t.geometry.RaycastingScene()
    caster.add_triangles(mesh)
    camera = read_capture(capture).test[1].camera
    directions = camera.directions(camera.lens.pixel_centres()).reshape(-1, 3)
    rays = np.hstack([np.broadcast_to(camera.centre, directions.shape), directions]).astype(np.float32)
    found = {name: values.numpy() for name, values in caster.cast_rays(rays).items()}
    hit = np.isfinite(found["t_hit"])
    assert hit.mean() > 0.5
    assert np.median(np.abs(found["t_hit"][hit] / cast(courtyard(), camera.centre, directions[hit])[0] - 1)) < 0.06
    assert ((found["primitive_normals"] * directions).sum(1)[hit] < 0).mean() > 0.9
    colours = 255 * mesh.vertex.colors.numpy()[mesh.triangle.indices.numpy()[found["primitive_ids"][hit], 0], :3]
    assert np.abs(colours - photograph(courtyard(), camera).reshape(-1, 3)[hit].astype(int)).mean() < 22


def test_the_api_works_in_the_captures_frame(loaded, exported, capture):
    given = read_capture(capture).test[0]
    assert loaded.test_photos == ["0004", "0012"]
    np.testing.assert_allclose(loaded.camera(given.name).to_world, given.camera.to_world, atol=1e-6)
    seen = loaded.render(given.camera)
    assert psnr(read_rgb(exported / "renders" / given.path.name) / 255, seen.rgb / 255 + 1e-9) > 50
    directions = given.camera.directions(given.camera.lens.pixel_centres()).reshape(-1, 3)
    true = cast(courtyard(), given.camera.centre, directions)[0]
    slack = 0.2 if loaded.config_path.parents[1].name == "onthego-splat" else 0.04  # Splats' depth is rough.
    assert abs(np.median(seen.depth.ravel()[true < np.inf] / true[true < np.inf]) - 1) < slack
    assert np.array_equal(loaded.inspect("0001").distractors, read_rgb(exported / "masks/0001.png")[..., 0] == 0)
    with pytest.raises(api.InputError, match="did not train on a photo 0004"):
        loaded.inspect(given.name)
    with pytest.raises(api.InputError, match="has no photo nobody"):
        loaded.render("nobody")


def test_the_api_raises_where_commands_exit(tmp_path):
    with pytest.raises(api.InputError, match="absent"):
        api.train(tmp_path / "absent", output_dir=tmp_path / "outputs")
    with pytest.raises(api.InputError, match="cannot be read"):
        api.load(tmp_path / "config.yml")


def test_the_documented_example(splat_run, tmp_path, monkeypatch):
    """With fewer steps and tokens."""
    (example,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/api.md").read_text(), re.DOTALL)
    (tmp_path / "my-capture").symlink_to(splat_run.parents[4] / "capture")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(api._METHODS["onthego-splat"].config.pipeline.datamanager, "feature_tokens", 48)
    names = {}
    exec(example.replace("steps=2000", "steps=100, downscale=2"), names)
    assert names["view"].rgb.shape == (48, 64, 3)
    assert np.linalg.norm(names["view"].camera.centre - names["camera"].centre) == pytest.approx(0.5)
    assert len(open3d.io.read_triangle_mesh("scene.ply").triangles) == len(names["mesh"].faces) > 1000
    assert names_in(tmp_path / "export") == {"renders", "masks", "uncertainty", "report.html", "scores.json"}


def test_export_without_uncertainty_replaces_an_earlier_ones_masks(start, tmp_path, monkeypatch):
    folder = tmp_path / "export"
    for kind, count in ("renders", 16), ("masks", 2), ("uncertainty", 2):  # As release 0.1 left them.
        for index in range(count):
            write_png(folder / kind / f"{index:04d}.png", np.zeros((2, 2), np.uint8))
    (folder / "notes.txt").touch()
    (folder / "renders/output.mp4").touch()
    words = "onthego", "export", "--load-config", config_path(start()), "--output-dir", folder
    monkeypatch.setattr(sys, "argv", list(map(str, words)))
    cli.main()
    assert names_in(folder) == {"renders", "report.html", "scores.json", "notes.txt"}
    assert (folder / "renders/output.mp4").exists()
    assert "needs attention" in (folder / "report.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["", "transforms.json"])
def test_export_will_not_write_into_the_capture(start, tiny_capture, name):
    run = api.load(config_path(start(data=tiny_capture / name)))
    for folder in tiny_capture, tiny_capture / "images":
        with pytest.raises(api.InputError, match="Choose another --output-dir"):
            run.export(folder)


def test_export_leaves_masks_that_it_did_not_make(start, tmp_path):
    write_png(tmp_path / "mine/masks/0001.png", np.zeros((2, 2), np.uint8))
    (tmp_path / "mine/renders").mkdir()
    with pytest.raises(api.InputError, match="not from an export"):
        cli.export(config_path(start()), tmp_path / "mine")


def test_a_photo_in_both_parts_of_the_split_keeps_its_mask(start, tiny_capture, tmp_path):
    def change(config):
        config.pipeline.model.use_uncertainty, config.pipeline.datamanager.feature_tokens = True, 48

    folder = shutil.copytree(tiny_capture, tmp_path / "capture")
    (folder / "split.json").write_text('{"clutter": [0, 1, 2], "extra": [2]}')
    cli.export(config_path(start(data=folder, change=change)), tmp_path / "export")
    assert names_in(tmp_path / "export/masks") == {"0000.png", "0001.png", "0002.png"}
    assert len(names_in(tmp_path / "export/renders")) == 16
