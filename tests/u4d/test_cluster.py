"""Jobs on local workers and on a real cluster, with a rig that has a moving camera and every flaw that is survived."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from nerfstudio_onthego.core.cameras import OPENGL_TO_OPENCV, Camera
from nerfstudio_onthego.core.errors import InputError
from nerfstudio_onthego.core.files import read_json
from nerfstudio_onthego.core.images import write_png
from u4d_method.cluster.workers import open_workers
from u4d_method.demo.scene import Scene, ring_of_cameras
from u4d_method.pipeline import reconstruct
from u4d_method.priors.body import MIRRORED
from u4d_method.settings import MethodConfig
from u4d_method.surface.mesh import RayCaster

FRAMES, VIEWS, MOVING, KNOCKED = 3, 6, 0, 3
SCENE = Scene(FRAMES)


def turn(*degrees):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix()
    return matrix


def cameras_at(frame):
    cameras = ring_of_cameras(VIEWS, 200, 180)
    cameras[MOVING] = Camera(cameras[MOVING].lens, turn(0, 0, 2 * frame) @ cameras[MOVING].to_world @ turn(frame, 0, 0))
    return cameras


@pytest.fixture(scope="module")
def truth():
    return [SCENE.see(cameras_at(frame), frame, cameras_at(frame + 1)) for frame in range(FRAMES)]


@pytest.fixture(scope="module")
def rig(truth, tmp_path_factory):
    """The second person is missed in a third of the views, and another third swap left and right."""
    root, random, listed = tmp_path_factory.mktemp("flawed"), np.random.default_rng(0), []
    for frame, view in np.ndindex(FRAMES, VIEWS):
        camera, sight, name = cameras_at(frame)[view], truth[frame][view], f"cam{view}/{frame:06d}"
        missed, order = view % 3 == 2, MIRRORED if view % 3 == 1 else slice(None)
        write_png(root / f"images/{name}.png", sight.image)
        write_png(root / f"masks/{name}.png", sight.labels * ((sight.labels != 2) | (not missed)))
        joints = [camera.project(person.joints[frame, order])[0] - 0.5 for person in SCENE.actors[: 2 - missed]]
        people = [{"pose_keypoints_2d": np.c_[random.normal(xy, 0.5), np.ones(17)].ravel().tolist()} for xy in joints]
        (root / f"keypoints/cam{view}").mkdir(parents=True, exist_ok=True)
        (root / f"keypoints/{name}.json").write_text(json.dumps({"people": people}))
        pose = camera.to_world @ turn(1.2 * (view == KNOCKED), 1.6 * (view == KNOCKED), 0) @ OPENGL_TO_OPENCV
        listed.append({"file_path": f"images/{name}.png", "time": frame, "transform_matrix": pose.tolist()})
    lens = {"w": 200, "h": 180, "fl_x": 243, "fl_y": 243, "cx": 100, "cy": 90, "k1": -0.08, "k2": 0.01}
    (root / "transforms.json").write_text(json.dumps(lens | {"frames": listed}))
    return root


@pytest.fixture(scope="module")
def local(rig, tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    return reconstruct(rig, folder / "run", folder / "cache", MethodConfig(workers=1))


@pytest.fixture
def cluster(tmp_path):
    """The client of a scheduler with two workers."""
    dask, card = Path(sys.executable).with_name("dask"), tmp_path / "scheduler.json"
    shared = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", card]
    worker = ["worker", "--nthreads", "1", "--no-nanny", "--memory-limit", "0", "--local-directory", tmp_path]
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")  # As a nanny sets.
    start = partial(subprocess.Popen, env=os.environ | threads, stderr=subprocess.DEVNULL)
    processes = [start([dask, *words, *shared]) for words in (["scheduler", "--port", "0"], worker, worker)]
    try:
        with Client(scheduler_file=card, timeout=300, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=300)
            yield client
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_wrong_priors_and_a_moving_camera_are_survived(local, truth):
    assert list(local.suspect_cameras) == [f"cam{KNOCKED}"] and "2." in local.suspect_cameras[f"cam{KNOCKED}"]
    assert_allclose(local.scene["camera_turns"][KNOCKED], (-1.2, -1.6, 0), atol=0.3)
    people = [surface for surface in local.surfaces(1) if surface.category == "person"]
    scenes = [RayCaster([SCENE.mesh(person, 1)]).scene for person in SCENE.actors[:2]]
    errors = [[true.compute_distance(one.mesh.vertices).numpy().mean() for true in scenes] for one in people]
    assert sorted(np.argmin(errors, axis=1)) == [0, 1] and np.min(errors, axis=1).max() < 0.01
    for view in range(VIEWS):
        answer, sight = local.answer(view, 1), truth[1][view]
        on = np.isin(sight.labels, (1,) if view % 3 == 2 else (1, 2))
        assert (answer.labels[on] > 0).mean() > 0.9, view
        assert np.median(np.linalg.norm(answer.flow - sight.flow, axis=-1)[on]) < 0.3, view


def test_a_cluster_that_loses_a_worker_gives_the_local_result(rig, local, cluster, tmp_path):
    address, pids, killed = cluster.scheduler.address, cluster.run(os.getpid), []
    with ThreadPoolExecutor() as threads:
        run = threads.submit(reconstruct, rig, tmp_path / "run", tmp_path / "cache", MethodConfig(), scheduler=address)
        while not killed and not run.done():
            if any(tmp_path.glob("cache/joint/*/.partial-*")):
                killed = [pids[worker] for worker, keys in cluster.processing().items() if keys][:1]
            wait([run], timeout=0.1)
        assert killed, run.result()
        os.kill(killed[0], signal.SIGKILL)
        remote = run.result(timeout=600)
    assert len(cluster.nthreads()) == 1 and remote.scene == local.scene
    stored = [path.relative_to(local.folder) for path in local.folder.rglob("*.npz")]
    assert len(stored) >= FRAMES * (VIEWS + 2)
    for path in stored:
        with np.load(local.folder / path) as here, np.load(remote.folder / path) as there:
            assert all(np.array_equal(here[name], there[name]) for name in here), path

    with pytest.raises(InputError, match="does not see /no/such/rig"):
        open_workers(0, address, inputs=[Path("/no/such/rig")], cache=tmp_path).__enter__()


def test_local_workers_keep_to_loopback_report_errors_and_are_replaced(tmp_path):
    def die_once(number):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number**2

    with open_workers(2, None, inputs=[], cache=tmp_path) as workers:
        assert workers.map(die_once, range(9), "Squaring") == [number**2 for number in range(9)]
        with pytest.raises(InputError, match="cannot be read"):
            workers.map(read_json, [tmp_path / "absent.json"], "Reading")
        workers.processes.revive()
        workers.client.wait_for_workers(2, timeout=300)
        processes = [psutil.Process(process.pid) for process in workers.processes.running]
        ports = [found for process in processes for found in process.net_connections() if found.status == "LISTEN"]
        assert {port.laddr.ip for port in ports} == {"127.0.0.1"}
        assert workers.client.scheduler.address.startswith("tls://127.0.0.1:")
        assert workers.client.cluster.scheduler.http_server.address == "127.0.0.1"
    assert not any(process.is_running() for process in processes)


def test_a_malformed_scheduler_address_is_one_line(tmp_path):
    with pytest.raises(InputError, match="No Dask scheduler answers"):
        open_workers(0, "tcp://127.0.0.1:port", inputs=[], cache=tmp_path).__enter__()
