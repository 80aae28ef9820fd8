"""Scores as tables, for the terminal, CSV files and the report."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from ..runtime.files import write_text
from .scores import Grouping, ModelScores

Cell = str | float | None
Table = list[list[Cell]]  # The first row is the header.

_FORMULA_PREFIXES = tuple("=+-@\t\r")


def build_region_table(all_scores: Sequence[ModelScores]) -> Table:
    """Return one row for each model and each region that has pixels."""
    table: Table = [["model", "region", *all_scores[0].histograms["all"].compute_summary()]]
    for scores in all_scores:
        for region, histogram in scores.histograms.items():
            summary = histogram.compute_summary()
            if summary["pixels"]:
                table.append([scores.model_name, region, *summary.values()])
    return table


def build_depth_table(all_scores: Sequence[ModelScores]) -> Table:
    """Return one row for the raw sensor and one for each model that has depth scores. It is empty if none has."""
    results = [(scores.model_name, scores.depth.build_result()) for scores in all_scores if scores.depth.records]
    if not results:
        return []
    sensor_metrics = results[0][1]["sensor"]
    image_count = len(results[0][1]["images"])
    table: Table = [
        ["depth on glass", *sensor_metrics, "images"],
        ["raw sensor", *sensor_metrics.values(), image_count],
    ]
    table += [[name, *result["completed"].values(), len(result["images"])] for name, result in results]
    return table


def build_image_table(all_scores: Sequence[ModelScores]) -> Table:
    """Return one row for each model and image."""
    table: Table = [["model", *all_scores[0].image_records[0]]]
    for scores in all_scores:
        table += [[scores.model_name, *record.values()] for record in scores.image_records]
    return table


def build_group_table(all_scores: Sequence[ModelScores], grouping: Grouping) -> Table:
    """Return one row for each family or material, with each model's mean error."""
    columns = [scores.compute_group_scores(grouping) for scores in all_scores]
    table: Table = [[grouping, *(scores.model_name for scores in all_scores), "pixels"]]
    for name, first_score in columns[0].items():
        table.append([name, *(column[name]["mean"] for column in columns), first_score["pixels"]])
    return table


def format_cell(value: Cell) -> str:
    if value is None:
        return ""
    return f"{value:.2f}" if isinstance(value, float) else str(value)


def find_text_columns(table: Table) -> list[bool]:
    """Return whether each column has text, which is aligned left, rather than numbers."""
    return [isinstance(value, str) for value in table[-1]]


def format_table(table: Table) -> str:
    """Return the table as lines of aligned columns."""
    columns = []
    for values, is_text in zip(zip(*table, strict=True), find_text_columns(table), strict=True):
        cells = [format_cell(value) for value in values]
        width = max(map(len, cells))
        columns.append([cell.ljust(width) if is_text else cell.rjust(width) for cell in cells])
    return "\n".join("  ".join(row) for row in zip(*columns, strict=True))


def _escape_formula(value: Cell) -> Cell:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES) else value


def write_csv(path: Path, table: Table) -> None:
    """Write UTF-8, with the byte order mark that Excel needs if any text is not ASCII."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_escape_formula, row) for row in table)
    text = buffer.getvalue()
    write_text(path, text if text.isascii() else f"\ufeff{text}")
