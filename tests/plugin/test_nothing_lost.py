"""Runs that are stopped, run out of disk, or are moved."""

import os
import resource
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from nerfstudio.engine.trainer import Trainer
from nerfstudio.utils.eval_utils import eval_setup

from nerfstudio_onthego.plugin.runs import open_run
from nerfstudio_onthego.plugin.trainer import checkpoint_steps


def before(monkeypatch, method, action, *, step=None):
    stock = getattr(Trainer, method)

    def disturbed(self, *arguments):
        if step is None or arguments == (step,):
            action()
        return stock(self, *arguments)

    monkeypatch.setattr(Trainer, method, disturbed)


def send(number):
    return lambda: os.kill(os.getpid(), number)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "out/capture/onthego/run"


def test_sigterm_saves_and_names_the_command_that_continues(start, folder, monkeypatch, capsys):
    usual = signal.getsignal(signal.SIGTERM)
    before(monkeypatch, "train_iteration", send(signal.SIGTERM), step=2)
    with pytest.raises(SystemExit, match="143"):
        start(timestamp="run")
    assert checkpoint_steps(folder / "nerfstudio_models") == [2]
    assert f"ns-train onthego --load-config {folder}/config.yml" in capsys.readouterr().out
    assert signal.getsignal(signal.SIGTERM) == usual


def test_ctrl_c_before_the_first_step_is_no_success_and_no_traceback(start, monkeypatch, capsys):
    before(monkeypatch, "setup", send(signal.SIGINT))
    with pytest.raises(SystemExit, match="130"):
        start()
    assert "Traceback" not in "".join(capsys.readouterr())


def test_ctrl_c_does_not_cost_the_final_checkpoint(start, folder, monkeypatch):
    before(monkeypatch, "save_checkpoint", send(signal.SIGINT))
    with pytest.raises(SystemExit, match="130"):
        start(timestamp="run")
    assert checkpoint_steps(folder / "nerfstudio_models") == [5]


@contextmanager
def file_size_limit():
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def test_a_disk_that_fills_under_tensorboard_gives_one_line(start, folder, monkeypatch, capsys):
    """`capsys` keeps the output in memory, out of the limit's reach."""
    with pytest.raises(SystemExit, match=r"^error: .*run cannot be written[^\n]*$"), file_size_limit() as limit:
        before(monkeypatch, "eval_iteration", lambda: limit(100), step=101)
        start(timestamp="run", steps_per_save=100, max_num_iterations=190)
    assert torch.load(folder / "nerfstudio_models/step-000000100.ckpt")["step"] == 100


def test_a_run_stays_whole_until_the_one_that_takes_its_folder_has_saved(start, folder, monkeypatch):
    def narrow(config):
        config.pipeline.model.radiance.hidden = 8

    start(timestamp="run")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        before(patch, "train_iteration", send(signal.SIGINT), step=0)
        start(timestamp="run", change=narrow)
    assert open_run(folder / "config.yml")[0].load_step == 5
    start(timestamp="run", change=narrow, max_num_iterations=2, save_only_latest_checkpoint=False)
    config, _ = open_run(folder / "config.yml")
    assert (config.load_step, config.pipeline.model.radiance.hidden) == (1, 8)


def test_a_run_is_named_after_its_input_also_from_inside_it(start, tiny_capture, folder, monkeypatch):
    monkeypatch.chdir(tiny_capture)
    assert start(data=Path("transforms.json"), timestamp="run", max_num_iterations=1).get_base_dir() == folder


def test_a_run_opens_wherever_it_lies(start, tiny_capture, tmp_path):
    home = tmp_path / "home"
    data = shutil.copytree(tiny_capture, home / "data/capture")
    run = start(data=data, output_dir=home / "outputs", timestamp="run").get_base_dir()
    (home / "outputs/cache").mkdir(exist_ok=True)

    def places(config_path):
        config, _, checkpoint, _ = eval_setup(config_path)
        return checkpoint.parents[1], config.pipeline.datamanager.data, config.pipeline.datamanager.cache_dir

    assert places(shutil.copy(run / "config.yml", tmp_path / "edited.yml")) == (run, data, home / "outputs/cache")
    copy = shutil.copytree(run, tmp_path / "my copy é")
    assert places(copy / "config.yml") == (copy, data, home / "outputs/cache")
    new = home.rename(tmp_path / "new")
    moved = (new / run.relative_to(home)).rename(new / "outputs/capture/onthego/best")
    assert places(moved / "config.yml") == (moved, new / "data/capture", new / "outputs/cache")
    (new / "data/capture").rename(copy / "capture")
    assert places(copy / "config.yml") == (copy, copy / "capture", copy / "cache")

    (copy / "timing.json").unlink()
    start(load_config=copy / "config.yml")
    assert (copy / "timing.json").exists() and not home.exists()
