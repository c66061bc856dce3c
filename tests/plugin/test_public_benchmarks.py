"""benchmarks/public.py, on the generated scene in the two data sets' layouts."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from skimage.metrics import peak_signal_noise_ratio

from nerfstudio_onthego import api
from nerfstudio_onthego.capture.layouts import read_capture
from nerfstudio_onthego.core.images import read_rgb, write_png
from nerfstudio_onthego.plugin import metrics


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/public.py"))


def write_robustnerf(folder, capture, scale=1):
    lines = []
    for number, photo in enumerate(capture.train + capture.test, 1):
        name, pose = f"{'1extra' if photo in capture.test else '2clutter'}{photo.name}.png", photo.camera.from_world
        write_png(folder / "images" / name, read_rgb(photo.path, (64 * scale, 48 * scale)))
        numbers = [*Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True), *pose[:3, 3]]
        lines.append(f"{number} {' '.join(map(str, numbers))} 1 {name}\n\n")
    (model := folder / "sparse/0").mkdir(parents=True)
    (model / "cameras.txt").write_text("1 PINHOLE 64 48 64 64 32 24\n")
    (model / "images.txt").write_text("".join(lines))
    (model / "points3D.txt").touch()


def test_both_layouts_are_scored_on_their_test_photos_once(script, tiny_capture, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(metrics, "_lpips", lambda: None)
    capture = read_capture(tiny_capture)
    write_robustnerf(tmp_path / "sets/robustnerf/statue", capture)
    patio = shutil.copytree(tiny_capture, tmp_path / "sets/on-the-go/patio")
    (patio / "images").rename(patio / "images_8")
    for _ in range(2):
        script["main"](tmp_path / "sets", use_uncertainty=False, steps=30, output_dir=tmp_path / "out")

    table = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[-3:]]
    assert [row[0] for row in table] == ["| sets/on-the-go/patio", "| sets/robustnerf/statue", "| mean"]
    for row, config in zip(table[:2], sorted((tmp_path / "out").rglob("config.yml")), strict=True):
        run = api.load(config)
        scores = [peak_signal_noise_ratio(read_rgb(photo.path), run.render(photo.camera).rgb) for photo in capture.test]
        assert float(row[1]) == pytest.approx(np.mean(scores), abs=0.03)


def test_photos_are_brought_to_the_published_size(script, tiny_capture, tmp_path):
    capture = read_capture(tiny_capture)
    few = type(capture)(train=capture.train[:3], test=capture.test[:1])
    write_robustnerf(tmp_path, few, scale=30)
    assert script["published_downscale"](tmp_path) == 4
