"""The `u4d` command. It imports the rest on use, so that `--help` answers at once."""

import warnings
from pathlib import Path

import tyro

from nerfstudio_onthego.core.errors import exit_on_input_error


def demo(output_dir: Path = Path("outputs/u4d-demo"), frames: int = 16) -> None:
    """Generate a small rig that watches two dolls and a ball, reconstruct it, and leave a picture.

    Args:
        output_dir: Where the rig, the run, the export and the picture go.
        frames: Length of the recording.
    """
    from u4d_method.plugin.commands import run_demo

    run_demo(output_dir, frames)


def export(load_config: Path, output_dir: Path) -> None:
    """Write each instance's meshes, and each camera's masks, depth and flow.

    Args:
        load_config: The run's config.yml.
        output_dir: Where meshes/, masks/, depth/, flow/ and scene.json go.
    """
    from u4d_method.plugin.commands import export_run

    export_run(load_config, output_dir)


@exit_on_input_error()
def main() -> None:
    warnings.simplefilter("ignore", FutureWarning)
    tyro.extras.subcommand_cli_from_dict({"demo": demo, "export": export}, description="U4D: tracked people.")
