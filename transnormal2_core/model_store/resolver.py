"""Resolving a `--model` value to a local model directory."""

from pathlib import Path

from ..errors import make_unknown_name_error
from . import catalog

_CHECKPOINT_FILES = (
    catalog.CONFIG_FILE,
    catalog.PIPELINE_FILE,
    catalog.LITE_WEIGHTS_FILE,
    catalog.LORA_FILE,
    catalog.LCM_FILE,
    catalog.GRM_FILE,
)


def _download_checkpoint(repository: str) -> Path:
    from . import hub  # The hub's client is optional, and slow to import.

    return hub.fetch_files(repository, _CHECKPOINT_FILES)


def resolve_model(name: str) -> catalog.ModelInfo:
    """Resolve a built-in name, a directory or a hub id. For a hub id, download the config and the trained weights."""
    if name in catalog.BUNDLED_MODELS:
        directory = catalog.WEIGHTS_DIRECTORY / name
    elif name == catalog.RELEASE_NAME:
        directory = _download_checkpoint(catalog.RELEASE_REPOSITORY)
    elif Path(name).expanduser().exists():
        directory = Path(name).expanduser()
    elif "/" in name or "\\" in name:
        directory = _download_checkpoint(name)
    else:
        raise make_unknown_name_error("model or directory", name, (*catalog.BUNDLED_MODELS, catalog.RELEASE_NAME))
    return catalog.read_model_info(directory)
