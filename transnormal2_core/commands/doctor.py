"""Report what works on this machine, what is missing, and how to install it.

example:
  transnormal2 doctor
"""

import argparse
import functools
import importlib.util
import sys
from collections.abc import Callable
from importlib.metadata import entry_points

from ..errors import EXTRAS, UserError, get_install_advice, get_user_message
from ..runtime.system import GB
from ..version import __version__


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command has no options."""


def _check_extra(extra: str) -> str:
    for module_name in EXTRAS[extra]:
        if importlib.util.find_spec(module_name) is None:
            raise UserError(get_install_advice(module_name))
    return "installed"


def _describe_torch_device() -> str:
    from ..model_store import devices

    device = devices.select_device("auto")
    return f"{devices.describe_device(device)}, {devices.get_free_memory_bytes(device) / GB:.1f} GB free"


def _list_adapters() -> str:
    from ..predictors.webgpu import WebGpuClient

    return "; ".join(WebGpuClient().wait_for_adapters())


def _check_lite_model() -> str:
    import numpy as np

    from .. import load_predictor

    predictor = load_predictor("lite", device="cpu")
    predictor(np.zeros((64, 64, 3), np.uint8))
    return predictor.description


def _check_release_model() -> str:
    from huggingface_hub import get_token

    from ..model_store import catalog, hub

    if hub.is_downloaded(catalog.RELEASE_BASE_REPOSITORY, ("transformer/*.safetensors",)):
        return "downloaded"
    login_advice = "" if get_token() else f" No token was found: run `{hub.get_login_command()}`."
    raise UserError(f"Optional, and downloaded by `--model transnormal2`. {catalog.RELEASE_NOTICE}{login_advice}")


def run(options: argparse.Namespace) -> int:
    checks: dict[str, Callable[[], str]] = {
        entry.name: entry.load() for entry in entry_points(group="transnormal2.checks")
    }
    checks |= {
        "torch device": _describe_torch_device,
        "WebGPU adapters": _list_adapters,
        "model lite": _check_lite_model,
        "model transnormal2": _check_release_model,
    }
    checks |= {f"extra {extra}": functools.partial(_check_extra, extra) for extra in EXTRAS if extra != "blender"}
    print(f"transnormal2 {__version__} on Python {sys.version.split()[0]}")
    for name, check in checks.items():
        try:
            print(f"ok       {name}: {check()}", flush=True)
        except Exception as error:  # Any failure of a library is a finding of this command.
            print(f"missing  {name}: {get_user_message(error) or repr(error)}", flush=True)
    return 0
