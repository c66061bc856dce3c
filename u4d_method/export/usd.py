"""The take as an OpenUSD stage: a mesh an instance, sampled at every frame."""

from pathlib import Path

import numpy as np
from pxr import Gf, Kind, Sdf, Usd, UsdGeom, UsdShade, Vt

from u4d_method.export.colours import linear
from u4d_method.export.instances import Instance, instances_of, spans, y_up
from u4d_method.export.reconstruction import Reconstruction, Surface
from u4d_method.surface.mesh import Mesh

_SAVE_EVERY = 2_000_000
"""Vertices. Saving appends the new samples to the file and frees their memory."""
_INSTANT = 1e-3
"""Frames before a change of faces at which the old mesh is still held."""
_NOTHING = Surface(0, "", Mesh(np.zeros((0, 3), np.float32), np.zeros((0, 3), np.int32)), np.zeros((0, 3), np.uint8))


def write_usd(reconstruction: Reconstruction, path: Path) -> None:
    stage = Usd.Stage.CreateNew(str(path))
    UsdGeom.SetStageUpAxis(stage, UsdGeom.Tokens.y)
    UsdGeom.SetStageMetersPerUnit(stage, 1)
    stage.SetTimeCodesPerSecond(reconstruction.scene["frame_rate"])
    stage.SetFramesPerSecond(reconstruction.scene["frame_rate"])
    stage.SetStartTimeCode(0)
    stage.SetEndTimeCode(reconstruction.frames - 1)

    root, (*axis, real) = UsdGeom.Xform.Define(stage, "/take"), y_up(reconstruction).as_quat().tolist()
    root.AddOrientOp().Set(Gf.Quatf(real, *axis))
    stage.SetDefaultPrim(root.GetPrim())
    Usd.ModelAPI(root).SetKind(Kind.Tokens.component)
    material = _vertex_colour_material(stage)
    for instance in instances_of(reconstruction):
        if instance.frames:
            mesh = UsdGeom.Mesh.Define(stage, f"/take/{instance.name}")
            mesh.CreateSubdivisionSchemeAttr(UsdGeom.Tokens.none)
            mesh.GetPrim().SetCustomDataByKey("id", instance.id)
            mesh.GetPrim().SetCustomDataByKey("class", instance.category)
            UsdShade.MaterialBindingAPI.Apply(mesh.GetPrim()).Bind(material)
            _animate(mesh, instance, reconstruction)
            _save(stage)
    _save(stage)


def _save(stage: Usd.Stage) -> None:
    if not stage.GetRootLayer().Save():
        raise OSError("OpenUSD could not save the scene")


def _vertex_colour_material(stage: Usd.Stage) -> UsdShade.Material:
    material = UsdShade.Material.Define(stage, "/take/vertex_colours")
    reader, surface = (UsdShade.Shader.Define(stage, f"{material.GetPath()}/{name}") for name in ("reader", "surface"))
    reader.CreateIdAttr("UsdPrimvarReader_float3")
    reader.CreateInput("varname", Sdf.ValueTypeNames.String).Set("displayColor")
    surface.CreateIdAttr("UsdPreviewSurface")
    surface.CreateInput("roughness", Sdf.ValueTypeNames.Float).Set(1.0)
    colour = reader.CreateOutput("result", Sdf.ValueTypeNames.Float3)
    surface.CreateInput("diffuseColor", Sdf.ValueTypeNames.Color3f).ConnectToSource(colour)
    material.CreateSurfaceOutput().ConnectToSource(surface.CreateOutput("surface", Sdf.ValueTypeNames.Token))
    return material


def _animate(mesh: UsdGeom.Mesh, instance: Instance, reconstruction: Reconstruction) -> None:
    """While away, the mesh is empty as well as invisible, because Blender does not animate visibility."""
    leavings = {0, *(stay.stop for stay in spans(instance.frames))} - {reconstruction.frames}
    previous: Surface | None = None
    unsaved = 0
    for frame in sorted(leavings.union(instance.frames)):
        surface = reconstruction.surface(instance.id, frame) if instance.is_in(frame) else _NOTHING
        faces = surface.mesh.faces
        if previous is None or not np.array_equal(faces, previous.mesh.faces):
            if previous is not None:  # Or readers would blend towards vertices that mean something else.
                _set_vertices(mesh, previous, frame - _INSTANT)
            mesh.GetFaceVertexIndicesAttr().Set(Vt.IntArray.FromNumpy(faces.ravel()), frame)
            mesh.GetFaceVertexCountsAttr().Set(Vt.IntArray.FromNumpy(np.full(len(faces), 3, np.int32)), frame)
            mesh.GetVisibilityAttr().Set(UsdGeom.Tokens.inherited if len(faces) else UsdGeom.Tokens.invisible, frame)
        _set_vertices(mesh, surface, frame)
        previous, unsaved = surface, unsaved + len(surface.colours)
        if unsaved >= _SAVE_EVERY:
            _save(mesh.GetPrim().GetStage())
            unsaved = 0


def _set_vertices(mesh: UsdGeom.Mesh, surface: Surface, time: float) -> None:
    points = Vt.Vec3fArray.FromNumpy(surface.mesh.vertices)
    mesh.GetPointsAttr().Set(points, time)
    mesh.GetExtentAttr().Set(UsdGeom.PointBased.ComputeExtent(points), time)
    mesh.CreateDisplayColorPrimvar(UsdGeom.Tokens.vertex).Set(Vt.Vec3fArray.FromNumpy(linear(surface.colours)), time)
