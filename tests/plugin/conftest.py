import os
from copy import deepcopy

import pytest
from filelock import FileLock
from nerfstudio.scripts import train

from nerfstudio_onthego import api
from nerfstudio_onthego.demo.capture import write_capture
from nerfstudio_onthego.plugin.field_method import onthego
from nerfstudio_onthego.plugin.runs import train_run
from nerfstudio_onthego.plugin.splat_method import onthego_splat

SMALL = ["--pipeline.model.radiance.log2-rows", "13", "--pipeline.model.radiance.proposal-side", "48"]


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Has `make` fill a folder, once for all of pytest's workers, and returns that."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def once(name, make):
        with FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                (root / name).mkdir(exist_ok=True)
                make(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return once


@pytest.fixture(scope="session")
def run(once, command):
    """The config.yml of a real `ns-train onthego`, started elsewhere and with relative paths."""

    def make(folder):
        write_capture(folder / "capture", photos=16, width=64, height=48)
        before = sorted((path, path.stat().st_mtime_ns) for path in folder.glob("capture/**/*"))
        flags = "--max-num-iterations", 500, "--pipeline.datamanager.train-num-rays-per-batch", 1024, *SMALL
        done = command("ns-train", "onthego", "--data", "capture", *flags, cwd=folder)
        assert "http://127.0.0.1:" in done.stdout
        assert "ETA" in done.stdout
        assert sorted((path, path.stat().st_mtime_ns) for path in folder.glob("capture/**/*")) == before

    (config,) = once("field", make).glob("outputs/capture/onthego/*/config.yml")
    return config


@pytest.fixture(scope="session")
def splat_run(once):
    """The same for splats, on a capture just large enough for SIFT to find seed points."""

    def make(folder):
        write_capture(folder / "capture", photos=20, width=128, height=96)
        config = deepcopy(onthego_splat.config)
        config.data, config.output_dir, config.max_num_iterations = folder / "capture", folder / "outputs", 800
        config.pipeline.model.max_gaussians, config.pipeline.datamanager.feature_tokens = 4000, 432
        train_run(config)

    (config,) = once("splats", make).glob("outputs/capture/onthego-splat/*/config.yml")
    return config


@pytest.fixture(scope="session", params=["run", "splat_run"])
def either_run(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def capture(either_run):
    return either_run.parents[4] / "capture"


@pytest.fixture(scope="session")
def loaded(either_run):
    return api.load(either_run)


@pytest.fixture(scope="session")
def exported(either_run, loaded, once):
    return once(f"export-{either_run.parents[1].name}", lambda folder: loaded.export(folder, mesh=True))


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
