"""Reading and writing tensors. Only safetensors files are read, so a checkpoint can never run code."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from ..errors import UserError
from ..model_store.catalog import CONFIG_FILE, FORMAT_VERSION, CheckpointConfig
from ..runtime.files import atomic_write, write_json


@contextmanager
def open_tensor_file(path: Path, backend: Literal["mmap", "pread"] = "mmap") -> Iterator[safe_open]:
    """Open a safetensors file. A missing, truncated or damaged one raises a `UserError`."""
    if not path.is_file():
        raise UserError(f"{path} is missing. Only safetensors weights are read; download or copy the model again.")
    try:
        with safe_open(path, "pt", backend=backend) as file:
            yield file
    except SafetensorError as error:
        raise UserError(
            f"{path} is truncated or damaged ({error}). Delete it, then download or copy it again."
        ) from error


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read every tensor without mapping the file, because Windows cannot replace a file that a tensor maps."""
    with open_tensor_file(path, "pread") as file:
        return {name: file.get_tensor(name) for name in file.offset_keys()}


def load_state_dict(module: nn.Module, tensors: Mapping[str, Tensor], source: Path) -> None:
    """Load `tensors` strictly into `module`. `source` is the file that an error names."""
    try:
        module.load_state_dict(tensors)
    except RuntimeError as error:
        raise UserError(f"{source} does not match the {CONFIG_FILE} beside it: {str(error)[:400]}") from error


def write_tensor_files(files: Mapping[Path, Mapping[str, Tensor]], metadata: dict[str, str] | None = None) -> None:
    """Write each mapping of tensors to its path. No file is replaced until all are written."""
    with ExitStack() as stack:
        for path, tensors in files.items():
            cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
            partial_path = stack.enter_context(atomic_write(path))
            partial_path.touch()
            default_mode = partial_path.stat().st_mode
            try:
                save_file(cpu_tensors, partial_path, metadata)
            except SafetensorError as error:
                raise OSError(f"Could not write {path}: {error}") from error
            # Safetensors creates files with mode 600, which would deny other users access to a shared run.
            if partial_path.stat().st_mode != default_mode:
                partial_path.chmod(default_mode)


def write_checkpoint(directory: Path, config: CheckpointConfig, files: Mapping[str, Mapping[str, Tensor]]) -> None:
    """Write the tensor `files`, by file name, and then the config."""
    write_tensor_files({directory / name: tensors for name, tensors in files.items()})
    write_json(directory / CONFIG_FILE, {"format_version": FORMAT_VERSION, **config})
