"""The files that the add-on writes for the user: an exported result, and the frames of a frame range."""

from pathlib import Path

from ..evaluation import report
from ..evaluation.scores import ModelScores
from ..imaging import axes, image_io
from ..predictors.prediction import Prediction
from ..readers.sample import Sample
from . import exchange_files
from .messages import ExportRequest, FrameOutput


def write_frame(frame: FrameOutput, prediction: Prediction, scores: ModelScores) -> None:
    output_directory = Path(frame["output_directory"])
    image_io.write_normals(output_directory / f"{frame['name']}_normal.exr", prediction.normal)
    if frame["is_last"]:
        report.write_report(output_directory, f"{len(scores.image_records)} frames", [scores])


def export_layers(request: ExportRequest) -> None:
    """Convert the layer files in the request's `directory`, which are all that a .blend stores of a result."""
    paths = exchange_files.find_layer_files(Path(request["directory"]))
    output_directory = Path(request["output_directory"])
    normals = {}
    for layer, path in paths.items():
        if layer in exchange_files.NORMAL_LAYERS:
            normals[layer] = axes.decode_normals(image_io.read_image(path))
            output_path = output_directory / f"{layer}{request['suffix']}"
            image_io.write_normals(output_path, normals[layer], request["axis_convention"])
        elif layer != "auxiliary":
            image_io.write_image(output_directory / path.name, image_io.read_image(path, "uint8"))
    if "truth" in normals:
        mask = image_io.read_mask(paths["mask"]) if "mask" in paths else None
        sample = Sample(image_io.read_image(paths["input"]), normals["truth"], mask)
        predictions = [(request["model"], normals["prediction"])]
        if request["comparison_model"] and "comparison" in normals:
            predictions.append((request["comparison_model"], normals["comparison"]))
        model_scores = []
        for model, predicted_normals in predictions:
            model_scores.append(ModelScores(model))
            model_scores[-1].add_sample(output_directory.name, sample, predicted_normals)
        report.write_report(output_directory, output_directory.name, model_scores)
