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
    from u4d_method.plugin.demo import run_demo

    run_demo(output_dir, frames)


def export(load_config: Path, output_dir: Path) -> None:
    """Write the animation, each instance's meshes, each camera's masks, depth and flow, and a report.

    Args:
        load_config: The run's config.yml.
        output_dir: Where they go. An earlier export there is replaced.
    """
    from nerfstudio_onthego.core.console import say
    from u4d_method.api import load

    load(load_config).export(output_dir)
    say(f"Wrote scene.usdc, scene.glb, scene.json, meshes/, masks/, depth/ and flow/ to {output_dir}")
    say(f"How the take went: {output_dir / 'report.html'}")


@exit_on_input_error()
def main() -> None:
    warnings.simplefilter("ignore", FutureWarning)
    tyro.extras.subcommand_cli_from_dict({"demo": demo, "export": export}, description="U4D: tracked people.")
