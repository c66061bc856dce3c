import json
import os
import shutil
import signal

import pytest
import torch
from nerfstudio.engine.trainer import Trainer

from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.plugin.runs import open_run
from nerfstudio_onthego.plugin.trainer import checkpoint_steps


def newest(config):
    return torch.load(max(config.get_checkpoint_dir().glob("*.ckpt")))


def at_step(monkeypatch, step, action):
    iterate = Trainer.train_iteration

    def disturbed(self, current):
        if current == step:
            action()
        return iterate(self, current)

    monkeypatch.setattr(Trainer, "train_iteration", disturbed)


@pytest.mark.parametrize("how", ["load_dir", "load_config"])
def test_ctrl_c_saves_and_resuming_runs_only_the_rest(start, tmp_path, monkeypatch, how):
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        at_step(patch, 2, lambda: os.kill(os.getpid(), signal.SIGINT))
        start(timestamp="first")
    folder = tmp_path / "out/capture/onthego/first"
    (folder / "nerfstudio_models/.DS_Store").touch()
    assert checkpoint_steps(folder / "nerfstudio_models") == [2]
    halfway = torch.load(folder / "nerfstudio_models/step-000000002.ckpt")

    if how == "load_dir":
        folder = start(timestamp="second", load_dir=folder / "nerfstudio_models").get_base_dir()
    else:
        start(load_config=folder / "config.yml")
    config, pipeline = open_run(folder / "config.yml")
    final, straight = newest(config), newest(start(timestamp="straight"))
    assert json.loads((folder / "timing.json").read_text())["steps"] == 3
    assert final["step"] == 5
    assert final["optimizers"]["table"]["state"][0]["step"] == 6
    assert final["schedulers"] == straight["schedulers"]
    assert not torch.equal(pipeline.model.field.network.table, halfway["pipeline"]["_model.field.network.table"])


def test_resuming_a_finished_run_changes_nothing(start):
    first = start(timestamp="first")
    second = start(timestamp="second", load_dir=first.get_checkpoint_dir())
    assert newest(second)["step"] == 5
    torch.testing.assert_close(newest(second)["pipeline"], newest(first)["pipeline"], atol=0, rtol=0)


def test_a_full_disk_leaves_the_last_checkpoint_whole(start, tmp_path, monkeypatch):
    save = torch.save
    at_step(monkeypatch, 3, lambda: monkeypatch.setattr(torch, "save", lambda state, _: save(state, "/dev/full")))
    with pytest.raises(SystemExit, match=r"step-000000004.ckpt cannot be written"):
        start(steps_per_save=2, timestamp="run")
    (kept,) = (tmp_path / "out/capture/onthego/run/nerfstudio_models").iterdir()
    assert torch.load(kept)["step"] == 2


def test_a_checkpoint_of_other_settings_is_refused(start):
    first = start(timestamp="first")
    with pytest.raises(SystemExit, match="does not fit"):
        start(
            load_dir=first.get_checkpoint_dir(),
            change=lambda config: setattr(config.pipeline.model.radiance, "hidden", 8),
        )


def test_a_resumed_run_opens_at_its_newest_checkpoint(start):
    config = start(steps_per_save=2, save_only_latest_checkpoint=False)
    max(config.get_checkpoint_dir().iterdir()).unlink()
    start(load_config=config.get_base_dir() / "config.yml")
    assert open_run(config.get_base_dir() / "config.yml")[0].load_step == 5


def test_a_size_that_the_kernels_cannot_take_is_refused(start):
    with pytest.raises(SystemExit, match="proposal-side must be at least 2"):
        start(change=lambda config: setattr(config.pipeline.model.radiance, "proposal_side", 1))


def test_a_run_from_a_newer_release_is_refused(start):
    with pytest.raises(InputError, match="newer release"):
        open_run(start(format_version=99).get_base_dir() / "config.yml")


def truncate(path):
    path.write_bytes(path.read_bytes()[:300])


DAMAGE = {
    "capture does not exist": shutil.rmtree,
    "capture holds no poses, no video": lambda folder: [
        (folder / "transforms.json").unlink(),
        shutil.rmtree(folder / "images"),
    ],
    "transforms.json is not valid JSON": lambda folder: truncate(folder / "transforms.json"),
    "0001.png cannot be read": lambda folder: (folder / "images/0001.png").write_text("not a photo"),
    "0002.png cannot be read": lambda folder: truncate(folder / "images/0002.png"),
    "0004.png cannot be read": lambda folder: truncate(folder / "images/0004.png"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_bad_input_gets_one_line_before_training(start, tiny_capture, tmp_path, monkeypatch, message):
    folder = shutil.copytree(tiny_capture, tmp_path / "capture")
    DAMAGE[message](folder)
    at_step(monkeypatch, 0, lambda: pytest.fail("training began"))
    with pytest.raises(SystemExit, match=f"^error: [^\n]*{message}[^\n]*$"):
        start(data=folder)


def test_a_model_that_cannot_be_downloaded_gets_one_line(command, tiny_capture, tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    done = command("ns-train", "onthego", "--data", tiny_capture, status=1, cwd=tmp_path, env=offline)
    assert done.stderr.splitlines()[-1].startswith("error: The model facebook/dinov2-small cannot be loaded")
    assert "Traceback" not in done.stdout + done.stderr


def test_the_published_fox_trains_as_it_is(start, shared_data, capsys):
    config = start(data=shared_data / "raw/fox")
    said = capsys.readouterr().out
    assert "17 of the listed frames have no file" in said
    assert "evaluation uses 8 that were trained on" in said
    assert config.pipeline.datamanager.dataparser.downscale_factor == (2 if torch.cuda.is_available() else 4)
