"""Store a tiny run of each method, made by the installed release, with what that release exported from it.

Run this once for each release that changes a stored format: `python tests/stored/make.py tests/stored/VERSION.tar.xz`.
"""

import re
import shutil
import sys
import tarfile
import tempfile
from copy import deepcopy
from pathlib import Path

import numpy as np
from nerfstudio.scripts import train

from nerfstudio_onthego import cli
from nerfstudio_onthego.demo.capture import write_capture
from nerfstudio_onthego.plugin.field_method import onthego
from nerfstudio_onthego.plugin.splat_method import onthego_splat
from u4d_method import cli as u4d_cli
from u4d_method.demo.rig import write_rig
from u4d_method.plugin.method import u4d


def coarsen(paths):
    """U4D has no setting for small meshes, so an instance's vertices are merged to 5 cm, alike in all its frames."""
    cells = np.load(paths[0])["vertices"] // 0.05
    _, kept, merged = np.unique(cells, axis=0, return_index=True, return_inverse=True)
    for path in paths:
        arrays = dict(np.load(path))
        faces = merged.ravel().astype(arrays["faces"].dtype)[arrays.pop("faces")]
        faces = faces[(faces != np.roll(faces, 1, axis=1)).all(1)]
        np.savez(path, faces=faces, **{name: values[kept] for name, values in arrays.items()})


def store(root, config, data, export):
    config.data, config.output_dir, config.experiment_name = root / data, root, "runs"
    config.timestamp, config.vis = "stored", "tensorboard"
    train.main(config)
    for folder in config.get_base_dir().glob("reconstruction/meshes/*"):
        coarsen(sorted(folder.iterdir()))
    export(config.get_base_dir() / "config.yml", root / "exports" / config.method_name)


def make(root):
    write_capture(root / "capture", photos=8, width=48, height=36, figures=1)
    write_rig(root / "rig", frames=2, cameras=4, width=160, height=128)
    field, splats, people = (deepcopy(method.config) for method in (onthego, onthego_splat, u4d))
    radiance, data = field.pipeline.model.radiance, field.pipeline.datamanager
    radiance.levels, radiance.log2_rows, radiance.hidden, radiance.proposal_side = 4, 8, 8, 8
    data.feature_tokens, data.train_num_rays_per_batch, field.max_num_iterations = 48, 512, 400
    model = splats.pipeline.model
    model.max_gaussians, model.sh_degree, model.use_uncertainty, splats.max_num_iterations = 150, 1, False, 300
    people.pipeline.datamanager.settings.workers = 1
    store(root, field, "capture", cli.export)
    store(root, splats, "capture", cli.export)
    store(root, people, "rig", u4d_cli.export)

    for name in "cache", "rig", "exports/u4d/meshes", "exports/u4d/flow":
        shutil.rmtree(root / name)
    for path in list(root.rglob("events.out.*")):
        path.unlink()
    for path in root.rglob("*.yml"):
        path.write_text(re.sub(r"\s+- ".join(map(re.escape, root.parts)), "STORE", path.read_text()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, tarfile.open(sys.argv[1], "w:xz") as archive:
        make(root := Path(folder).resolve())
        archive.add(
            root, ".", filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)
        )
