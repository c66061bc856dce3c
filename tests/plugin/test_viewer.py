"""`ns-viewer`, with the test as the browser: it speaks viser's protocol over loopback."""

import base64
import io
import shutil
import socket
import time
from contextlib import contextmanager
from types import SimpleNamespace

import msgspec
import numpy as np
import psutil
import pytest
from nerfstudio.scripts.viewer import run_viewer
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from websockets.sync.client import connect

from nerfstudio_onthego.core.images import read_rgb
from nerfstudio_onthego.plugin.curves import read_curves
from nerfstudio_onthego.plugin.photo_panel import contact_sheet

STOCK_POSE = {"wxyz": [1, 0, 0, 0], "position": [3, 3, 3], "look_at": [0, 0, 0], "up_direction": [0, 0, 1]}


@contextmanager
def serving(config, monkeypatch):
    class Idle(Exception):
        pass

    def idle(_):
        raise Idle

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    made, build = [], run_viewer.ViewerState
    monkeypatch.setattr(run_viewer, "ViewerState", lambda *a, **k: made.append(build(*a, **k)) or made[0])
    monkeypatch.setattr(run_viewer, "time", SimpleNamespace(sleep=idle))
    with pytest.raises(Idle):
        run_viewer.RunViewer(config, run_viewer.ViewerConfigWithoutNumRays(websocket_port=port)).main()
    made[0].control_panel._max_res.value = 64
    try:
        yield made[0], port
    finally:
        made[0].viser_server.stop()


class Browser:
    def __init__(self, link):
        self.link, self.unread = link, []

    def send(self, kind, **content):
        self.link.send(msgspec.msgpack.encode({"type": kind, **content}))

    def wait_for(self, kind, wanted=lambda _: True):
        deadline = time.monotonic() + 120
        while not (found := [message for message in self.unread if message["type"] == kind and wanted(message)]):
            self.unread += msgspec.msgpack.decode(self.link.recv(deadline - time.monotonic()))
        self.unread.remove(found[0])
        return found[0]

    def sheet(self):
        message = self.wait_for("GuiUpdateMessage", lambda message: "base64," in message["updates"].get("markdown", ""))
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(message["updates"]["markdown"].split(",")[1][:-1]))))


def test_picking_a_photo_shows_its_four_pictures_and_moves_there(either_run, exported, capture, monkeypatch):
    def is_sheet_of(sheet, name):
        folders = {"photo": capture / "images", "render": exported / "renders"}
        folders |= {"uncertainty": exported / "uncertainty", "mask": exported / "masks"}
        expected = contact_sheet({kind: read_rgb(folder / f"{name}.png") for kind, folder in folders.items()})
        return np.abs(sheet.astype(int) - expected).mean() < 4

    def stands_at(name):
        photo = next(photo for photo in viewer.pipeline.datamanager.dataparser.capture.train if photo.name == name)
        position = np.array(browser.wait_for("SetCameraPositionMessage")["position"])
        return np.linalg.norm(position / 10 - photo.camera.centre) < 0.05

    with (
        serving(either_run, monkeypatch) as (viewer, port),
        connect(f"ws://127.0.0.1:{port}", max_size=None, proxy=None) as link,
    ):
        listening = [link.laddr for link in psutil.Process().net_connections() if link.status == "LISTEN"]
        assert [address.ip for address in listening if address.port == port] == ["127.0.0.1"]
        browser = Browser(link)
        picker = browser.wait_for("GuiAddDropdownMessage", lambda message: message["label"] == "Photo")
        buttons = browser.wait_for("GuiAddButtonGroupMessage", lambda message: "Next" in message["options"])
        browser.send("ViewerCameraMessage", fov=1.0, aspect=1.0, **STOCK_POSE)
        assert 5 < int(picker["value"]) < 14  # The middle of the arc.
        assert stands_at(picker["value"]) and is_sheet_of(browser.sheet(), picker["value"])
        assert np.std(Image.open(io.BytesIO(browser.wait_for("BackgroundImageMessage")["rgb_bytes"]))) > 10

        browser.send("GuiUpdateMessage", id=picker["id"], updates={"value": "0003"})
        assert stands_at("0003") and is_sheet_of(browser.sheet(), "0003")
        browser.send("GuiUpdateMessage", id=buttons["id"], updates={"value": "Next"})
        assert stands_at("0005") and is_sheet_of(sheet := browser.sheet(), "0005") and not is_sheet_of(sheet, "0003")

        ray = {"ray_origin": [0, 0, 0], "ray_direction": [0, 0, 1], "screen_pos": [0, 0], "instance_index": None}
        browser.send("SceneNodeClickMessage", name="/cameras/camera_00000", **ray)
        assert stands_at("0000")
        browser.send("ViewerCameraMessage", fov=1.0, aspect=1.0, **STOCK_POSE)
        assert is_sheet_of(browser.sheet(), "0000")


def test_tensorboard_gets_the_same_pictures_and_the_report_its_curves(either_run, exported):
    log = EventAccumulator(str(either_run.parent), {"scalars": 0}).Reload()
    for name, kind in ("render", "renders"), ("uncertainty", "uncertainty"), ("mask", "masks"):
        logged = np.asarray(Image.open(io.BytesIO(log.Images(f"Training Photo/{name}")[-1].encoded_image_string)), int)
        assert min(np.abs(logged - read_rgb(path)).mean() for path in (exported / kind).iterdir()) < 1
    assert "Training Photo/photo" in log.Tags()["images"]
    losses = {event.step: event.value for event in log.Scalars("Train Loss Dict/uncertainty_loss")}
    assert read_curves(either_run.parent)["Uncertainty loss"] == losses


def test_a_log_that_ends_inside_a_record_gives_its_start(run, tmp_path):
    (log,) = run.parent.glob("events.out.*")
    (tmp_path / log.name).write_bytes(log.read_bytes()[: log.stat().st_size // 3])
    whole, start = (read_curves(folder)["Colour loss"] for folder in (run.parent, tmp_path))
    assert start.items() < whole.items()


def test_a_real_browser_draws_the_panel(splat_run, monkeypatch):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    flags = ["--enable-unsafe-swiftshader", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with serving(splat_run, monkeypatch) as (viewer, port), playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=[*flags, "--disable-background-networking"])
        page = browser.new_page(viewport={"width": 700, "height": 400})
        page.set_default_timeout(180_000)
        # Software WebGL would otherwise take a whole core.
        page.add_init_script("requestAnimationFrame = call => setTimeout(() => call(performance.now()), 1000)")
        page.goto(f"http://127.0.0.1:{port}")
        sheet, opening = page.get_by_alt_text("Training photo"), viewer.current_camera_idx
        first = sheet.get_attribute("src")
        page.get_by_text("Next", exact=True).first.dispatch_event("click")
        shown = "old => [...document.images].some(i => i.src.includes('webp') && i.src != old && i.naturalWidth > 900)"
        page.wait_for_function(shown, arg=first, polling=200)
        assert viewer.current_camera_idx == opening + 1
        browser.close()
