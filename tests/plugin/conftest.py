from copy import deepcopy

import pytest
from nerfstudio.scripts import train

from nerfstudio_onthego.plugin.field_method import onthego

SMALL = ["--pipeline.model.radiance.log2-rows", "13", "--pipeline.model.radiance.proposal-side", "48"]


@pytest.fixture(scope="session")
def run(tiny_capture, tmp_path_factory, command):
    """The config.yml of a real `ns-train`, started elsewhere and with relative paths."""
    folder = tmp_path_factory.mktemp("run")
    before = sorted((path, path.stat().st_mtime_ns) for path in tiny_capture.rglob("*"))
    data = f"../{tiny_capture.parent.name}/capture"
    flags = "--max-num-iterations", 500, "--pipeline.datamanager.train-num-rays-per-batch", 1024, *SMALL
    done = command("ns-train", "onthego", "--data", data, *flags, cwd=folder)
    assert "http://127.0.0.1:" in done.stdout
    assert "ETA" in done.stdout
    assert sorted((path, path.stat().st_mtime_ns) for path in tiny_capture.rglob("*")) == before
    (config,) = folder.glob("outputs/capture/onthego/*/config.yml")
    return config


@pytest.fixture
def start(tiny_capture, tmp_path):
    """Trains a few small steps in this process and returns the config."""

    def start(*, change=None, **settings):
        config = deepcopy(onthego.config)
        config.pipeline.model.use_uncertainty = False
        config.pipeline.model.radiance.log2_rows, config.pipeline.model.radiance.proposal_side = 10, 16
        config.pipeline.datamanager.train_num_rays_per_batch = 256
        defaults = {"data": tiny_capture, "output_dir": tmp_path / "out", "vis": "tensorboard", "max_num_iterations": 6}
        for name, value in (defaults | settings).items():
            setattr(config, name, value)
        if change:
            change(config)
        train.main(config)
        return config

    return start
