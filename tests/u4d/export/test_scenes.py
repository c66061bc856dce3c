"""scene.usdc and scene.glb, played by other people's readers and compared with the PLY files."""

import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import trimesh
from pxr import Usd, UsdGeom, UsdValidation
from pygltflib import GLTF2
from scipy.spatial.transform import Rotation

from u4d_method.export import gltf, usd

NAMES = {1: "person_1", 2: "_3d_b_ball_b__2", 5: "person_5"}


def plys(folder, frame):
    return {
        NAMES[int(path.parent.name)]: trimesh.load(path, process=False)
        for path in folder.glob(f"meshes/*/{frame:06d}.ply")
    }


def play_usd(path, frame):
    """Each visible instance's vertices, faces and linear colours."""
    stage, shown = Usd.Stage.Open(str(path)), {}
    for mesh in filter(None, map(UsdGeom.Mesh, stage.Traverse())):
        if mesh.ComputeVisibility(frame) != "invisible":
            matrix, points = (
                np.array(mesh.ComputeLocalToWorldTransform(frame)),
                np.array(mesh.GetPointsAttr().Get(frame)),
            )
            assert np.allclose(mesh.GetExtentAttr().Get(frame), [points.min(0), points.max(0)], atol=1e-6)
            faces = np.reshape(mesh.GetFaceVertexIndicesAttr().Get(frame), (-1, 3))
            assert list(mesh.GetFaceVertexCountsAttr().Get(frame)) == [3] * len(faces)
            colours = np.array(mesh.GetDisplayColorAttr().Get(frame))
            shown[mesh.GetPrim().GetName()] = points @ matrix[:3, :3] + matrix[3, :3], faces, colours
    return shown


read_glb = cache(GLTF2.load)


def play_glb(path, frame):
    """The same, by the rules of the glTF specification."""
    file, shown, animated, seconds = read_glb(path), {}, {}, frame / 25
    blob = (path.parent / file.buffers[0].uri).read_bytes() if file.buffers[0].uri else file.binary_blob()

    def read(index):
        accessor = file.accessors[index]
        width, kind = {"SCALAR": 1, "VEC3": 3}[accessor.type], {5125: "<u4", 5126: "<f4"}[accessor.componentType]
        start = file.bufferViews[accessor.bufferView].byteOffset + accessor.byteOffset
        return np.frombuffer(blob, kind, accessor.count * width, start).reshape(-1, width)

    (animation,) = file.animations
    for channel in animation.channels:
        sampler = animation.samplers[channel.sampler]
        times = read(sampler.input).ravel()
        values = read(sampler.output).reshape(len(times), -1)
        held = values[max(np.searchsorted(times, seconds, "right") - 1, 0)]
        blended = [np.interp(seconds, times, column) for column in values.T]
        animated[channel.target.node, channel.target.path] = {"STEP": held, "LINEAR": blended}[sampler.interpolation]
    (root,) = (file.nodes[index] for index in file.scenes[file.scene].nodes)
    for owner in root.children:
        for index in file.nodes[owner].children or [owner]:
            node, name = file.nodes[index], file.nodes[owner].name
            scale = np.array(animated.get((index, "scale"), node.scale or [1, 1, 1]))
            if scale.any():
                assert name not in shown
                (part,) = file.meshes[node.mesh].primitives
                targets = zip(animated.get((index, "weights"), []), part.targets, strict=True)
                points = read(part.attributes.POSITION) + sum(w * read(target["POSITION"]) for w, target in targets)
                faces, colours = read(part.indices).reshape(-1, 3), read(part.attributes.COLOR_0)
                shown[name] = Rotation.from_quat(root.rotation).apply(points * scale), faces, colours
    return shown


def assert_stood_up(pairs, take, up):
    """One rotation takes the PLY files' vertices to the scene's, and the take's up to `up`."""
    found, expected = (np.concatenate(side) for side in zip(*pairs, strict=True))
    turn = Rotation.align_vectors(found, expected)[0]
    assert np.abs(turn.apply(expected) - found).max() < 1e-5
    assert np.allclose(turn.apply(take.scene["up"]), up, atol=1e-5)


formats = pytest.mark.parametrize(("play", "name"), [(play_usd, "scene.usdc"), (play_glb, "scene.glb")])


@formats
def test_every_frame_shows_its_meshes_and_no_others(take, take_export, play, name):
    pairs = []
    for frame in range(take.frames):
        shown, expected = play(take_export / name, frame), plys(take_export, frame)
        assert shown.keys() == expected.keys()
        for instance, (points, faces, colours) in shown.items():
            pairs.append((points, expected[instance].vertices))
            assert np.array_equal(faces, expected[instance].faces)
            encoded = np.where(colours > 0.0031308, 1.055 * colours ** (1 / 2.4) - 0.055, 12.92 * colours)
            assert np.abs(255 * encoded - expected[instance].visual.vertex_colors[:, :3]).max() < 0.1
    assert_stood_up(pairs, take, [0, 1, 0])


@formats
def test_between_frames_vertices_glide_unless_the_faces_change(take_export, play, name):
    def at(frame):
        return play(take_export / name, frame)["person_1"][0]

    for frame in (2.25, 2.75, 9.5):
        assert np.allclose(at(frame), at(frame // 1) + frame % 1 * (at(frame // 1 + 1) - at(frame // 1)), atol=1e-5)
    for frame in (4.25, 6.25):
        assert np.allclose(at(frame), at(frame // 1), atol=1e-5)


def test_usd_declares_its_units_and_passes_the_validators(take_export):
    stage = Usd.Stage.Open(str(take_export / "scene.usdc"))
    assert (UsdGeom.GetStageUpAxis(stage), UsdGeom.GetStageMetersPerUnit(stage)) == ("Y", 1)
    assert (stage.GetTimeCodesPerSecond(), stage.GetStartTimeCode(), stage.GetEndTimeCode()) == (25, 0, 11)
    assert stage.GetPrimAtPath(f"/take/{NAMES[2]}").GetCustomDataByKey("class") == "3d <b>ball</b>"
    validators = UsdValidation.ValidationRegistry().GetOrLoadAllValidators()
    assert len(validators) > 10
    assert [error.GetMessage() for error in UsdValidation.ValidationContext(validators).Validate(stage)] == []


def test_glb_passes_the_khronos_validator(take_export, store_take, tmp_path):
    if not shutil.which("node") or subprocess.run(["node", "-e", "require('gltf-validator')"]).returncode:
        pytest.skip("node does not find gltf-validator")
    gltf.write_glb(store_take(tmp_path, instances={1: ("person", [], [])}, frames=2), tmp_path / "empty.glb")
    script = (
        "require('gltf-validator').validateBytes(new Uint8Array(require('fs').readFileSync(process.argv[1])))"
        ".then(report => console.log(JSON.stringify(report.issues)))"
    )
    for path in take_export / "scene.glb", tmp_path / "empty.glb":
        issues = json.loads(subprocess.check_output(["node", "-e", script, path]))
        assert issues["numErrors"] == issues["numWarnings"] == 0, issues


@pytest.mark.parametrize("name", ["scene.usdc", "scene.glb"])
def test_blender_plays_it(take, take_export, tmp_path, name):
    script = Path(__file__).with_name("in_blender.py")
    if python := os.environ.get("BLENDER_PYTHON"):
        command = [python, script]
    elif blender := shutil.which("blender"):
        command = [blender, "--background", "--python-exit-code", "1", "--python", script, "--"]
    else:
        pytest.skip("there is no blender, and BLENDER_PYTHON names no Python with bpy")
    subprocess.run([*command, take_export / name, tmp_path / "found.npz", str(take.frames), "25"], check=True)
    expected = {f"{one} {f}": mesh.vertices for f in range(take.frames) for one, mesh in plys(take_export, f).items()}
    found = dict(np.load(tmp_path / "found.npz"))
    assert found.keys() == expected.keys()
    assert_stood_up([(found[key], expected[key]) for key in found], take, [0, 0, 1])


def test_a_glb_too_large_for_its_format_keeps_its_arrays_beside_it(take, take_export, tmp_path, monkeypatch):
    monkeypatch.setattr(gltf, "MAX_BYTES", 50_000)
    gltf.write_glb(take, tmp_path / "scene.glb")
    assert (tmp_path / "scene.glb").stat().st_size < 50_000 and not (take_export / "scene.bin").exists()
    split, whole = (play_glb(folder / "scene.glb", 10)["person_1"][0] for folder in (tmp_path, take_export))
    assert np.allclose(split, whole, atol=1e-6)


@pytest.mark.parametrize(("write", "name"), [(usd.write_usd, "scene.usdc"), (gltf.write_glb, "scene.glb")])
def test_size_grows_with_the_frames_and_no_faster(take, tmp_path, write, name):
    start, sizes = take.surface(5, 0), []

    class Drifting(type(take)):
        def surface(self, instance, frame):
            mesh = type(start.mesh)(start.mesh.vertices + np.float32(frame / 999), start.mesh.faces)
            return type(start)(instance, start.category, mesh, start.colours)

    for frames in (256, 2560):
        long, entry = Drifting(take.folder), take.scene["instances"][-1]
        entry = entry | {"frames": list(range(frames)), "joints": entry["joints"][:1] * frames}
        long.scene.update(frames=frames, instances=[entry])
        write(long, tmp_path / f"{frames}-{name}")
        sizes.append((tmp_path / f"{frames}-{name}").stat().st_size)
    assert sizes[1] < 11 * sizes[0]
