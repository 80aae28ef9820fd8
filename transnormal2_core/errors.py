"""Errors that a user can fix, and their messages."""

import difflib
import sys
from collections.abc import Iterable, Mapping

# The top-level modules that each optional extra of pyproject.toml provides.
EXTRAS = {
    "predict": ("torch", "safetensors", "huggingface_hub", "psutil", "PIL", "pillow_heif", "scipy", "yaml", "av"),
    "flux": ("diffusers", "transformers", "peft", "torchao"),
    "datasets": ("h5py", "cv2"),
    "train": ("accelerate", "tensorboard"),
    "studies": ("matplotlib",),
    "onnx": ("onnx", "onnxscript", "onnx_ir", "onnxruntime", "onnxruntime_ep_webgpu"),
    "slurm": ("submitit",),
    "blender": ("bpy",),
}
_MODULES_WITHOUT_PYTHON_315_WHEELS = ("h5py", "onnxruntime", "onnxruntime_ep_webgpu")


class UserError(Exception):
    """A problem with the input or the machine. Its message names the cause and is shown without a traceback."""


def make_unknown_name_error(category: str, name: object, known_names: Iterable[str]) -> UserError:
    """Return an error for an unknown `name` that suggests the closest of `known_names`, or else lists them all."""
    choices = {choice.lower(): choice for choice in known_names}
    matches = difflib.get_close_matches(str(name).lower(), choices, n=1)
    hint = f"Did you mean '{choices[matches[0]]}'?" if matches else f"Choose from: {', '.join(choices.values())}."
    return UserError(f"Unknown {category} '{name}'. {hint}")


def raise_first_violation(violations: Mapping[str, object]) -> None:
    """Raise a `UserError` with the first message of `{message: is_violated}` whose value is true."""
    for message, is_violated in violations.items():
        if is_violated:
            raise UserError(message)


def format_install_command(extra: str) -> str:
    return f"In the project's directory, run: pip install '.[{extra}]'"


def get_install_advice(module_name: str) -> str | None:
    """Return how to install an optional dependency, or None if no extra provides `module_name`."""
    if sys.version_info >= (3, 15) and module_name in _MODULES_WITHOUT_PYTHON_315_WHEELS:
        return f"{module_name} has no wheel for Python 3.15. Install the project with Python 3.14 or earlier."
    for extra, module_names in EXTRAS.items():
        if module_name in module_names:
            return f"{module_name} is not installed. {format_install_command(extra)}"
    return None


def get_user_message(error: BaseException) -> str | None:
    """Return the message for an error that the user can fix, or None for a bug."""
    if isinstance(error, ModuleNotFoundError):
        return get_install_advice((error.name or "").partition(".")[0])
    if isinstance(error, ImportError) and "DLL load failed" in str(error):
        return (
            f"{error} Install Microsoft's Visual C++ Redistributable (https://aka.ms/vs/17/release/vc_redist.x64.exe)."
        )
    if isinstance(error, MemoryError):
        return "Out of memory. Use a smaller size, or close other programs."
    return str(error) if isinstance(error, UserError | OSError) else None
