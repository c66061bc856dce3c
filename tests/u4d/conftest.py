"""A tiny generated rig with known truth."""

import shutil

import pytest

from u4d_method.cluster.workers import Workers
from u4d_method.demo.rig import write_rig
from u4d_method.demo.scene import Scene, ring_of_cameras
from u4d_method.rig.footage import decode_rig
from u4d_method.rig.reader import read_rig

FRAMES, CAMERAS, WIDTH, HEIGHT = 4, 5, 280, 240


@pytest.fixture(scope="session")
def scene():
    return Scene(FRAMES)


@pytest.fixture(scope="session")
def ring():
    return ring_of_cameras(CAMERAS, WIDTH, HEIGHT)


@pytest.fixture(scope="session")
def sights(scene, ring):
    """[frame][view]"""
    return [scene.see(ring, frame) for frame in range(FRAMES)]


@pytest.fixture(scope="session")
def tiny_rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny") / "rig"
    write_rig(folder, frames=FRAMES, cameras=CAMERAS, width=WIDTH, height=HEIGHT)
    return folder


@pytest.fixture
def rig_copy(tiny_rig, tmp_path):
    return shutil.copytree(tiny_rig, tmp_path / "my rig é")


@pytest.fixture(scope="session")
def footage(tiny_rig, tmp_path_factory):
    return decode_rig(read_rig(tiny_rig), tmp_path_factory.mktemp("cache"), resolution=960, workers=Workers())
