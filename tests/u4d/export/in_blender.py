"""Run by Blender: import the scene file SOURCE, and save each object's vertices in each frame to TARGET."""

import sys

import bpy
import numpy as np

source, target, frames, rate = sys.argv[-4:]
bpy.ops.wm.read_factory_settings(use_empty=True)
bpy.context.scene.render.fps = int(rate)
(bpy.ops.import_scene.gltf if source.endswith(".glb") else bpy.ops.wm.usd_import)(filepath=source)
found = {}
for frame in range(int(frames)):
    bpy.context.scene.frame_set(frame)
    for instance in bpy.data.objects["take"].children:
        for part in (instance, *instance.children):
            posed = part.evaluated_get(bpy.context.evaluated_depsgraph_get())
            if posed.type == "MESH" and posed.data.vertices and posed.matrix_world.determinant():
                key = f"{instance.name} {frame}"
                assert key not in found and posed.data.color_attributes, key
                found[key] = [posed.matrix_world @ vertex.co for vertex in posed.data.vertices]
np.savez(target, **found)
