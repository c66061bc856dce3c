"""The pipeline of all our methods: bad input and foreign checkpoints end any `ns-*` command in one line."""

from dataclasses import dataclass, field
from typing import Any

from nerfstudio.pipelines.base_pipeline import VanillaPipeline, VanillaPipelineConfig

from nerfstudio_onthego.core.errors import InputError, exit_on_input_error


@dataclass
class PipelineConfig(VanillaPipelineConfig):
    """Data and model."""

    _target: type = field(default_factory=lambda: Pipeline)


class Pipeline(VanillaPipeline):
    @exit_on_input_error()
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)

    @exit_on_input_error()
    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        """Strictly: nerfstudio would carry on with untrained weights wherever the checkpoint has none."""
        self.model.update_to_step(step)
        try:
            self.load_state_dict(loaded_state, strict=True)
        except RuntimeError as error:
            raise InputError(
                f"The checkpoint does not fit {self.config.datamanager.data} with these settings "
                f"({str(error).splitlines()[-1].strip()[:160]}). Use the input and settings that it was trained with."
            ) from error
