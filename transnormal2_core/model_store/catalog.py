"""The known models, and the files and config of a model directory. Blender imports this, so it never downloads."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Final, Literal, NotRequired, TypedDict, cast, get_args

from ..errors import UserError
from ..runtime.files import hash_file, read_json
from ..runtime.versions import check_format_version

if TYPE_CHECKING:
    from ..dataset.provenance import TrainingRecord

FORMAT_VERSION = 1
WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"
BUNDLED_MODELS = ("lite",)

CONFIG_FILE = "config.json"
LITE_WEIGHTS_FILE = "lite.safetensors"
ONNX_FILE = "lite.onnx"
LORA_FILE = "lora_core_predictor.safetensors"
LCM_FILE = "lcm_normal.safetensors"
GRM_FILE = "grm.safetensors"
PIPELINE_FILE = "model_index.json"
EXPORT_DIGEST_KEY: Final = "exported_sha256"

LITE_BASE_REPOSITORY = "facebook/dinov2-small"
RELEASE_NAME = "transnormal2"
RELEASE_REPOSITORY = "Longxiang-ai/TransNormal-2"
RELEASE_BASE_REPOSITORY = "black-forest-labs/FLUX.2-klein-base-9B"
UNGATED_BASE_REPOSITORY = "black-forest-labs/FLUX.2-klein-base-4B"  # It has the same VAE, and needs no login.
LICENCES = {
    LITE_BASE_REPOSITORY: "Apache-2.0",
    "facebook/dinov2-base": "Apache-2.0",
    RELEASE_REPOSITORY: "non-commercial",
    RELEASE_BASE_REPOSITORY: "non-commercial, and gated",
    UNGATED_BASE_REPOSITORY: "Apache-2.0",
}
RELEASE_NOTICE = "A download of about 36 GB, for non-commercial use only. Its base model needs a Hugging Face login."

CheckpointType = Literal["lite", "flux", "onnx"]
ModelType = Literal[CheckpointType, "lite-base", "flux-base"]


class LoraConfig(TypedDict):
    rank: int
    alpha: float
    adapter_name: NotRequired[str]


class CheckpointConfig(TypedDict, total=False):
    """The content of a checkpoint's `config.json`. docs/models.md says which keys each `kind` has."""

    format_version: int
    kind: ModelType
    name: str  # The display name of an ONNX export.
    base_model: str  # A hub id or a directory.
    lora: LoraConfig
    grm: Mapping[str, object]  # The fields of `GrmSettings`.
    decoder: Mapping[str, int]
    working_size: int  # The backbone's input covers about this many pixels squared.
    auxiliary: bool  # Whether a `BasicDecoder` predicts the auxiliary maps.
    trained_on: list["TrainingRecord"]
    exported_sha256: str  # The digest of the weights from which the directory's ONNX file was exported.


@dataclass(frozen=True)
class ModelInfo:
    model_type: ModelType
    directory: Path
    config: CheckpointConfig  # Empty for a base model.

    @property
    def is_lite(self) -> bool:
        """Whether it trains as a `LiteNetwork`."""
        return self.model_type in ("lite", "lite-base")

    @property
    def is_base(self) -> bool:
        """Whether it is a pretrained backbone, which predicts no normals until it is trained."""
        return self.model_type in ("lite-base", "flux-base")


def read_model_info(directory: Path) -> ModelInfo:
    """Identify the checkpoint or base model in `directory`."""
    if (directory / PIPELINE_FILE).is_file():
        return ModelInfo("flux-base", directory, {})
    config_path = directory / CONFIG_FILE
    if not config_path.is_file():
        raise UserError(f"{directory} is not a model: it is not a directory that contains {CONFIG_FILE}.")
    content = read_json(config_path)
    if not isinstance(content, dict):
        raise UserError(f"{config_path} must contain a JSON object, got {type(content).__name__}.")
    if content.get("model_type") == "dinov2":
        return ModelInfo("lite-base", directory, {})
    config = cast(CheckpointConfig, content)
    if "kind" not in config:  # The authors' release has no kind, and any version number in it is theirs.
        return ModelInfo("flux", directory, config)
    check_format_version(config.get("format_version"), FORMAT_VERSION, directory)
    if config["kind"] not in get_args(CheckpointType):
        raise UserError(f"{config_path} has the unknown kind {config['kind']!r}. A later release may have written it.")
    return ModelInfo(config["kind"], directory, config)


def hash_weights(model: ModelInfo) -> str:
    """Return the SHA-256 digest of a lite checkpoint's weights file."""
    path = model.directory / LITE_WEIGHTS_FILE
    if not path.is_file():
        raise UserError(f"{path} is missing. Download or copy the model again.")
    return hash_file(path)


def has_onnx_export(model: ModelInfo) -> bool:
    """Return whether the model's directory contains an ONNX file of its current weights."""
    if model.model_type != "lite":
        return model.model_type == "onnx"
    return (model.directory / ONNX_FILE).is_file() and model.config.get(EXPORT_DIGEST_KEY) == hash_weights(model)


def get_flux_base(config: CheckpointConfig) -> str:
    """Return the base model of a FLUX checkpoint. The authors' release names none, and uses klein base 9B."""
    return config["base_model"] if config.get("kind") else RELEASE_BASE_REPOSITORY


def override_base_model(config: CheckpointConfig, base_model: str | None) -> CheckpointConfig:
    """Return a copy of `config` that names `base_model`, if that is given."""
    return {**config, "base_model": base_model or config["base_model"]}
