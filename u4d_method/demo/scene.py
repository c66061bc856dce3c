"""Two dolls who walk past each other on a tiled floor, and a thrown ball. Z is up and lengths are in metres."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation
from trimesh.creation import icosphere

from nerfstudio_onthego.core.cameras import Camera, Lens
from u4d_method.priors import body
from u4d_method.priors.body import Actor
from u4d_method.rig.projection import rays
from u4d_method.surface.mesh import Mesh, RayCaster

FRAME_RATE = 30
_SKIN, _BALL = (0.9, 0.68, 0.55), (0.95, 0.5, 0.1)
_OUTFITS = (((0.85, 0.2, 0.2), (0.2, 0.25, 0.55)), ((0.95, 0.85, 0.3), (0.15, 0.45, 0.3)))
_GARMENT_OF_BONE = [2, 2, *[0, 0, 2, 2, 1, 1, 0] * 2]
"""Shirt, trousers or skin."""


@dataclass(frozen=True, eq=False)
class Sight:
    """What a camera sees."""

    image: np.ndarray
    labels: np.ndarray
    depth: np.ndarray
    flow: np.ndarray


def ring_of_cameras(count: int, width: int, height: int) -> list[Camera]:
    focal, barrel = 1.35 * height, (-0.08, 0.01, 0, 0, 0)
    lens = Lens(width=width, height=height, fx=focal, fy=focal, cx=width / 2, cy=height / 2, distortion=barrel)
    cameras = []
    for index, angle in enumerate(np.linspace(0, 2 * np.pi, count, endpoint=False) - 0.9):
        centre = np.array([3.6 * np.cos(angle), 3.6 * np.sin(angle), 1.2 + 0.9 * (index % 2)])
        forward = (0, 0, 0.95) - centre
        right = np.cross(forward, (0, 0, 1))
        axes, pose = np.column_stack([right, np.cross(forward, right), forward]), np.eye(4)
        pose[:3, :3], pose[:3, 3] = axes / np.linalg.norm(axes, axis=0), centre
        cameras.append(Camera(lens, pose))
    return cameras


class Scene:
    def __init__(self, frames: int) -> None:
        seconds = np.arange(frames + 1) / FRAME_RATE  # One more, for the last frame's flow.
        thrown = np.column_stack(
            [0.9 * np.cos(4 * seconds + 0.9), np.full_like(seconds, -1.0), 0.9 + np.sin(5 * seconds) ** 2 / 2]
        )
        casts = [
            (body.PERSON, np.array([_walker(time, side) for time in seconds]), body.ADULT_LENGTH) for side in (1, -1)
        ] + [("ball", thrown[:, None], 0.26)]
        self.actors = [
            Actor(id=index + 1, category=category, joints=joints, confidence=np.ones(joints.shape[:2]), size=size)
            for index, (category, joints, size) in enumerate(casts)
        ]
        self._sphere = icosphere(2)

    def mesh(self, actor: Actor, frame: int) -> Mesh:
        """A capsule a bone, with the same vertices in every frame."""
        sphere, vertices = np.asarray(self._sphere.vertices), []
        for (start, end), radius in zip(actor.bones(frame), actor.radii, strict=True):
            # No bone points along y, so turning from there never flips a capsule about its axis.
            turn = Rotation.align_vectors([end - start + (0, 1e-9, 0)], [(0, 1, 0)])[0]
            vertices.append(turn.apply(radius * sphere) + np.where(sphere[:, 1:2] > 0, end, start))
        faces = self._sphere.faces + len(sphere) * np.arange(len(vertices))[:, None, None]
        return Mesh(np.concatenate(vertices), faces.reshape(-1, 3))

    def see(self, cameras: list[Camera], frame: int, later: list[Camera] | None = None) -> list[Sight]:
        """`later` are the cameras in the next frame, if they move."""
        meshes = [[self.mesh(actor, time) for time in (0, frame, frame + 1)] for actor in self.actors]
        caster = RayCaster(now for _, now, _ in meshes)
        return [self._see(*two, meshes, caster) for two in zip(cameras, later or cameras, strict=True)]

    def _see(self, camera: Camera, next_camera: Camera, meshes: list[list[Mesh]], caster: RayCaster) -> Sight:
        pixels, shape = camera.lens.pixel_centres().reshape(-1, 2), (camera.lens.height, camera.lens.width)
        directions = rays(camera, pixels)
        hits = caster.cast(camera.centre, directions)
        floor = camera.centre + directions * (-camera.centre[2] / directions[:, 2].clip(max=-0.15))[:, None]
        colours = (0.5 + 0.06 * np.sign(np.sin(4 * floor[:, :2]).prod(-1, keepdims=True))) * (0.85, 0.9, 1.0)
        labels, flow = np.zeros(len(pixels), np.uint8), np.zeros((len(pixels), 2))
        for index, (actor, times) in enumerate(zip(self.actors, meshes, strict=True)):
            on = hits["geometry_ids"] == index
            face, uv = hits["primitive_ids"][on], hits["primitive_uvs"][on]
            blend = np.column_stack([1 - uv.sum(1), uv])
            first, _, later = (np.einsum("nk,nki->ni", blend, mesh.vertices[mesh.faces[face]]) for mesh in times)
            garments = np.array([*_OUTFITS[index], _SKIN])[_GARMENT_OF_BONE] if actor.is_person else np.array([_BALL])
            pattern = 0.8 + 0.07 * np.sin(first @ [[70, 21, -44], [15, 63, 38], [-33, 47, 55]]).sum(-1)
            light = 0.85 + 0.15 * hits["primitive_normals"][on, 2]
            colours[on] = garments[face // len(self._sphere.faces)] * (pattern * light)[:, None]
            labels[on], flow[on] = actor.id, next_camera.project(later)[0] - pixels[on]
        image = (255 * colours).clip(0, 255).astype(np.uint8)
        depth = np.where(labels > 0, hits["t_hit"], 0)
        return Sight(image.reshape(*shape, 3), labels.reshape(shape), depth.reshape(shape), flow.reshape(*shape, 2))


def _walker(time: float, side: int) -> np.ndarray:
    """Joints [17, 3] of a doll who walks along x, or against it for side -1."""
    joints, left = np.zeros((17, 3)), np.array([1, -1])
    swing = 0.4 * np.sin(6 * time + side) * left

    def hanging(length: float, forwards: np.ndarray, outwards: float) -> np.ndarray:
        return length * Rotation.from_euler("xy", np.column_stack([outwards * left, -forwards])).apply((0, 0, -1))

    for pair, half_width, height in ((body.HIPS, 0.1, 0.93), (body.SHOULDERS, 0.18, 1.42), (body.EARS, 0.08, 1.62)):
        joints[pair] = (0, half_width, height), (0, -half_width, height)
    joints[:3] = (0.1, 0, 1.6), (0.08, 0.03, 1.64), (0.08, -0.03, 1.64)
    joints[body.KNEES] = joints[body.HIPS] + hanging(0.42, swing, 0.06)
    joints[body.ANKLES] = joints[body.KNEES] + hanging(0.41, swing - 0.25, 0.06)
    joints[body.ELBOWS] = joints[body.SHOULDERS] + hanging(0.29, -swing, 0.4)
    joints[body.WRISTS] = joints[body.ELBOWS] + hanging(0.26, 0.6 - swing, 0.2)
    return (joints + np.array([0.9 * time - 0.55, 0.42, 0])) * (side, side, 1)
