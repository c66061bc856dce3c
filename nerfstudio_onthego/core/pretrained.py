"""Loading pretrained networks through transformers."""

from typing import Any

from nerfstudio_onthego.core.errors import InputError


def load_pretrained(loader: Any, name: str, *, remedy: str, **options: Any) -> Any:
    """`loader.from_pretrained(name)` for a hub name or a folder. `remedy` tells the user the ways out of a failure."""
    from safetensors import SafetensorError
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        return loader.from_pretrained(name, **options)
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"The model {name} cannot be loaded ({reason}). {remedy}") from error
