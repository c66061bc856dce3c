"""Runs that earlier releases stored (see make.py) still open, and show what those releases showed."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from nerfstudio.scripts import train
from nerfstudio.utils.eval_utils import eval_setup
from PIL import Image

from nerfstudio_onthego import cli
from nerfstudio_onthego.plugin.dataparser import CaptureParserConfig
from nerfstudio_onthego.plugin.runs import open_run
from u4d_method import cli as u4d_cli


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name)
def store(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    for path in tmp_path.rglob("*.yml"):
        path.write_text(path.read_text().replace("STORE", json.dumps(str(tmp_path))))
    return tmp_path


def config_of(store, method):
    return store / "runs" / method / "stored/config.yml"


def then_and_now(store, method, kind):
    old = store / "exports" / method
    names = [path.relative_to(old) for path in sorted((old / kind).rglob("*.png"))]
    return [np.stack([np.asarray(Image.open(root / name), int) for name in names]) for root in (old, store / "now")]


@pytest.mark.parametrize("method", ["onthego", "onthego-splat"])
def test_a_static_scene_looks_as_it_did(store, method):
    cli.export(config_of(store, method), shutil.copytree(store / "exports" / method, store / "now"))
    assert (store / "now/report.html").exists()
    then, now = then_and_now(store, method, "renders")
    assert then.std() > 20
    assert np.abs(then - now).mean() < 1
    if method == "onthego":
        then, now = (mask == 0 for mask in then_and_now(store, method, "masks"))
        assert (then & now).sum() / (then | now).sum() > 0.5


@pytest.mark.parametrize("method", ["onthego", "onthego-splat"])
def test_a_static_scene_trains_on(store, method):
    config, before = open_run(config_of(store, method))
    config.max_num_iterations += 2
    train.main(config)
    config, after = open_run(config_of(store, method))
    camera = after.datamanager.eval_dataset.cameras[:1]
    then, now = (pipeline.model.get_outputs_for_camera(camera)["rgb"] for pipeline in (before, after))
    assert config.load_step == config.max_num_iterations - 1
    assert 0 < (then - now).abs().mean() < 0.03


def test_a_photo_that_was_missed_for_its_letter_case_stays_out(tiny_capture, tmp_path):
    folder = shutil.copytree(tiny_capture, tmp_path / "capture")
    (folder / "images/0002.png").rename(folder / "images/0002.PNG")
    new, old = CaptureParserConfig(data=folder), CaptureParserConfig(data=folder, transform=np.eye(4)[:3].tolist())
    assert (len(new.capture.train), len(old.capture.train)) == (14, 14 if (folder / "IMAGES").exists() else 13)


def test_people_stand_where_they_did(store):
    u4d_cli.export(config_of(store, "u4d"), store / "now")
    then, now = then_and_now(store, "u4d", "masks")
    assert set(np.unique(then)) == {0, 1, 2}
    assert (then == now)[(then > 0) | (now > 0)].mean() > 0.95
    then, now = then_and_now(store, "u4d", "depth")
    assert np.median(np.abs(then - now)[then > 0]) <= 10

    pipeline = eval_setup(config_of(store, "u4d").parent / "instants/000001.yml")[1]
    with torch.no_grad():
        assert pipeline.get_average_eval_image_metrics()["silhouette_iou"] > 0.7
