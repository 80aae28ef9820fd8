"""The options that select and configure a model, which several commands share."""

import argparse
import dataclasses
import logging
from typing import TYPE_CHECKING

from ..model_store.options import OPTION_CHOICES, ModelOptions

if TYPE_CHECKING:
    from ..predictors.base import Predictor

logger = logging.getLogger(__name__)

# The keys of `axes.AXIS_SIGNS`. Importing that module would load numpy and slow down --help.
AXIS_CONVENTIONS = ("opengl", "transnormal", "opencv")


def add_model_arguments(parser: argparse.ArgumentParser, allow_multiple: bool = False) -> None:
    group = parser.add_argument_group("model")
    model_help = "lite (default), transnormal2, a checkpoint directory or a hub id"
    if allow_multiple:
        group.add_argument("--model", action="append", metavar="M", help=f"{model_help}; repeat it to compare models")
    else:
        group.add_argument("--model", default="lite", metavar="M", help=model_help)
    group.add_argument("--base-model", metavar="B", help="replaces the base model that the checkpoint names")
    group.add_argument(
        "--domain",
        choices=OPTION_CHOICES["domain"],
        default="auto",
        help="auto: lite predicts the glass mask; FLUX assumes opaque",
    )
    group.add_argument("--no-grm", dest="grm", action="store_false", help="skip the geometric refinement module (GRM)")
    group.add_argument(
        "--process-res", type=int, metavar="N", help="the longest side to process (FLUX: 2048; lite: 2.1 megapixels)"
    )
    group.add_argument(
        "--device", default="auto", metavar="D", help="auto (default), cpu, gpu, webgpu, cuda, cuda:N or mps"
    )
    group.add_argument("--dtype", choices=OPTION_CHOICES["dtype"], default="auto")
    group.add_argument(
        "--quantize",
        choices=OPTION_CHOICES["quantize"],
        default="auto",
        help="FLUX's weights; auto depends on the free memory",
    )
    group.add_argument(
        "--offload", choices=OPTION_CHOICES["offload"], default="auto", help="keep FLUX's blocks in main memory"
    )
    group.add_argument(
        "--compile", action="store_true", help="torch.compile FLUX: a slow start, for many images of one size"
    )


def load_model(options: argparse.Namespace, model_name: str) -> "Predictor":
    """Load `model_name` with the other options that `add_model_arguments` added."""
    from ..predictors.loading import create_predictor

    values = {field.name: getattr(options, field.name) for field in dataclasses.fields(ModelOptions)}
    predictor = create_predictor(ModelOptions(**{**values, "model": model_name}))
    logger.info("Model: %s", predictor.description)
    if predictor.fallback_reason:
        logger.info(predictor.fallback_reason)
    return predictor
