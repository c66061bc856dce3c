"""The viewer's panel for a take: play and scrub, choose the colours, hide instances, show skeletons."""

import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, cast, get_args

import numpy as np
from nerfstudio.viewer.viewer import Viewer
from nerfstudio.viewer.viewer_elements import ViewerControl
from viser import ClientHandle

from nerfstudio_onthego.plugin.opening_view import look_through
from u4d_method.export.overview import MARGIN

if TYPE_CHECKING:
    from u4d_method.export.render import Colouring
    from u4d_method.plugin.model import MeshModel

SPEEDS = {"⅛×": 0.125, "¼×": 0.25, "½×": 0.5, "1×": 1.0, "2×": 2.0, "8×": 8.0}
_MOST_PICTURES_A_SECOND = 30
_ANY_RATE = 1e-6
_RESOLUTION = 964


@dataclass(frozen=True)
class Look:
    """How the model draws for a camera."""

    colouring: "Colouring" = "texture"
    hidden: frozenset[int] = frozenset()
    skeletons: bool = False


class TakePanel(ViewerControl):
    """As a public attribute of the model, it is set up with the viewer."""

    def _setup(self, viewer: Viewer) -> None:
        from u4d_method.export.colours import TOP_SPEED
        from u4d_method.export.framing import orbiting
        from u4d_method.export.render import Colouring

        super()._setup(viewer)
        self.model = cast("MeshModel", viewer.get_model())
        parser, renderer, gui = self.model.parser, self.model.renderer, self.viser_server.gui
        self.reconstruction = parser.reconstruction
        with gui.add_folder("Take", order=-1):
            self.playing = gui.add_checkbox("Play", False)
            self.frame = gui.add_slider("Frame", 0, self.reconstruction.frames - 1, 1, parser.instant)
            self.speed = gui.add_dropdown("Speed", list(SPEEDS), "1×")
            self.colouring = gui.add_dropdown(
                "Colour by",
                [name.replace("_", " ") for name in get_args(Colouring)],
                hint=f"Motion is blue at rest and red from {TOP_SPEED:g} m/s. Key-frame colours should not slide.",
            )
            self.skeletons = gui.add_checkbox("Skeletons", False)
            with gui.add_folder("Instances", expand_by_default=len(renderer.instances) <= 6):
                self.shown = {one.id: gui.add_checkbox(one.name, True) for one in renderer.instances if one.frames}
        for control in (self.frame, self.colouring, self.skeletons, *self.shown.values()):
            control.on_update(self._redraw)

        self._adapt_stock_controls()
        self._lock = threading.Lock()
        self._redraw()

        present = renderer.at(parser.instant).instances
        joints = [one.joints_at(parser.instant) for one in present] or [one.joints for one in renderer.instances]
        points = np.concatenate([np.reshape(own, (-1, 3)) for own in joints])
        camera = orbiting(self.reconstruction, points, 0, side=64, margin=MARGIN)
        self.opening_view = parser.frame.camera(camera)
        self.viser_server.on_client_connect(self._welcome)
        # The viewer interrupts a picture by raising inside it, which loading a compiled kernel would not survive.
        tableau = renderer.at(parser.instant)
        tableau.picture(tableau.seen_by(camera), "instance", camera.centre)
        threading.Thread(target=self._play, daemon=True).start()

    def _adapt_stock_controls(self) -> None:
        stock = self.viewer.control_panel
        stock._time_enabled = False  # It has a hundred steps, whatever the take's length. Our slider moves it.
        stock._layer_depth.value = False  # It would take longer than all the rest, to hide the cameras' icons.
        stock._max_res.value = _RESOLUTION
        stock.update_control_panel()
        self.viewer.pause_train.visible = False

    def _welcome(self, client: ClientHandle) -> None:
        # To reach its target the viewer shrinks the picture, but meshes take about as long to draw at any size.
        self.viewer.render_statemachines[client.client_id].target_fps = _ANY_RATE  # type: ignore[assignment]
        look_through(client, self.opening_view)

    def _redraw(self, *_: object) -> None:
        with self._lock:
            hidden = frozenset(instance for instance, box in self.shown.items() if not box.value)
            self.model.look = Look(
                cast("Colouring", self.colouring.value.replace(" ", "_")), hidden, self.skeletons.value
            )
            self.viewer.control_panel.time = self.frame.value / (self.reconstruction.frames - 1)

    def _play(self) -> None:
        """By the clock: frames are skipped if drawing cannot keep up."""
        owed, before = 0.0, time.monotonic()
        while True:
            time.sleep(1 / _MOST_PICTURES_A_SECOND)
            now = time.monotonic()
            if self.playing.value and self.viser_server.get_clients():
                rate = self.reconstruction.scene["frame_rate"] * SPEEDS[self.speed.value]
                steps, owed = divmod(owed + (now - before) * rate, 1)
                if steps:
                    self.frame.value = (self.frame.value + int(steps)) % self.reconstruction.frames
            before = now
