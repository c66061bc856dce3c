"""Fixtures for all tests."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from nerfstudio_onthego.demo.capture import write_capture

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared/data"
    if not folder.is_dir():
        pytest.skip("the test data is absent")
    return folder


@pytest.fixture(scope="session")
def tiny_capture(tmp_path_factory):
    """14 training and 2 test photos of the demo scene, 64×48. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("tiny") / "capture"
    write_capture(folder, photos=16, width=64, height=48)
    return folder


@pytest.fixture(scope="session")
def command():
    """Runs an installed command. Each `ns-*` start costs some eight seconds, so most tests call its class instead."""

    def run(name, *arguments, status=0, **options):
        words = [str(word) for word in (Path(sys.executable).with_name(name), *arguments)]
        done = subprocess.run(words, capture_output=True, text=True, timeout=600, **options)
        assert done.returncode == status, done.stdout[-2000:] + done.stderr[-4000:]
        return done

    return run


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return request.param
