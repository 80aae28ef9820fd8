"""The report: a self-contained HTML page, with JSON and CSV files.

It uses no template or plotting library, because the add-on's worker writes it too.
"""

import base64
from collections.abc import Sequence
from html import escape
from pathlib import Path
from string import Template

import numpy as np

from ..errors import UserError
from ..imaging import colormap, image_io
from ..runtime.files import write_json, write_text
from . import tables
from .scores import EXAMPLE_COUNT, GROUPINGS, ExampleImage, ModelScores

PAGE_NAME = "report.html"
METRICS_NAME = "metrics.json"
_REGION_TABLE_NAME = "metrics.csv"
_IMAGE_TABLE_NAME = "images.csv"
_GENERATOR_TAG = b'name="generator" content="transnormal2"'  # Identifies a page that an earlier run wrote.
_PANEL_TITLES = ("Input", "Prediction", "Ground truth", "Error")
_CURVE_COLORS = ("#2f6fde", "#e2711d", "#1b998b", "#b23a8f", "#7a7a7a")
_HISTOGRAM_DEGREES = 90


def _render_row(tag: str, values: Sequence[tables.Cell], text_columns: list[bool]) -> str:
    cells = "".join(
        f'<{tag} class="{"text" if is_text else "number"}">{escape(tables.format_cell(value))}</{tag}>'
        for value, is_text in zip(values, text_columns, strict=True)
    )
    return f"<tr>{cells}</tr>"


def _render_table(table: tables.Table) -> str:
    text_columns = tables.find_text_columns(table)
    header = [name.replace("under_", "% < ") if name.startswith("under_") else name for name in map(str, table[0])]
    body = "".join(_render_row("td", values, text_columns) for values in table[1:])
    return f'<div class="scroll"><table>{_render_row("th", header, text_columns)}{body}</table></div>'


def _render_histogram_axes(max_percent: float) -> str:
    """The plot area's origin is (50, 200). A degree is 8 units wide, and `max_percent` is 190 units high."""
    x_labels = "".join(
        f'<text x="{50 + 8 * degrees}" y="218" text-anchor="middle">{degrees}°</text>'
        for degrees in range(0, _HISTOGRAM_DEGREES + 1, 10)
    )
    y_labels = "".join(
        f'<text x="44" y="{204 - 190 * fraction}" text-anchor="end">{max_percent * fraction:.1f} %</text>'
        for fraction in (0, 0.5, 1)
    )
    return f'{x_labels}{y_labels}<path d="M50 10V200H770" fill="none" stroke="gray"/>'


def _render_histogram(all_scores: Sequence[ModelScores]) -> str:
    curves = {
        (model_index, region): np.array(counts[:_HISTOGRAM_DEGREES]) * 100 / sum(counts)
        for model_index, scores in enumerate(all_scores)
        for region in ("all", "transparent")
        if any(counts := scores.histograms[region].get_degree_counts())
    }
    max_percent = max([0.1, *(curve.max() for curve in curves.values())])
    elements = []
    for curve_index, ((model_index, region), curve) in enumerate(curves.items()):
        steps = "".join(f"V{200 - 190 * percent / max_percent:.1f}h8" for percent in curve)
        style = f'fill="none" stroke-width="2" stroke="{_CURVE_COLORS[model_index % len(_CURVE_COLORS)]}"'
        if region != "all":
            style += ' stroke-dasharray="4 3"'
        legend_y = 16 + 18 * curve_index
        label = escape(f"{all_scores[model_index].model_name}, {region}")
        elements.append(f'<path d="M50 200{steps}M742 {legend_y}h28" {style}/>')
        elements.append(f'<text x="735" y="{legend_y + 4}" text-anchor="end">{label}</text>')
    return f'<svg viewBox="0 0 790 225" role="img">{"".join(elements)}{_render_histogram_axes(max_percent)}</svg>'


def _render_figure(title: str, pixels: np.ndarray) -> str:
    content = base64.b64encode(image_io.encode_image(pixels, ".jpg")).decode()
    return (
        f'<figure><img alt="{title}" src="data:image/jpeg;base64,{content}"><figcaption>{title}</figcaption></figure>'
    )


def _render_example(example: ExampleImage) -> str:
    figures = "".join(map(_render_figure, _PANEL_TITLES, example.panels))
    return f'<h4>{escape(example.name)}: {example.mean_error:.2f}°</h4><div class="example">{figures}</div>'


def _render_gallery(scores: ModelScores) -> str:
    if len(scores.image_records) <= 2 * EXAMPLE_COUNT:
        sections = {"images, best first": scores.examples}
    else:
        sections = {
            "best images": scores.examples[:EXAMPLE_COUNT],
            "worst images": scores.examples[EXAMPLE_COUNT:][::-1],
        }
    return "".join(
        f"<h3>{escape(scores.model_name)}: {title}</h3>{''.join(map(_render_example, examples))}"
        for title, examples in sections.items()
    )


def _render_group_tables(all_scores: Sequence[ModelScores]) -> str:
    return "".join(
        f"<details><summary>Mean error by {grouping}</summary>{_render_table(table)}</details>"
        for grouping in GROUPINGS
        if len(table := tables.build_group_table(all_scores, grouping)) > 1
    )


def _render_depth_table(all_scores: Sequence[ModelScores]) -> str:
    table = tables.build_depth_table(all_scores)
    return f"<h2>Depth completion, averaged over images</h2>{_render_table(table)}" if table else ""


def list_warnings(all_scores: Sequence[ModelScores]) -> list[str]:
    """Return every model's warnings, each prefixed with the model's name."""
    return [f"{scores.model_name}: {warning}" for scores in all_scores for warning in scores.get_warnings()]


def write_page(path: Path, title: str, all_scores: Sequence[ModelScores]) -> None:
    template = Template(Path(__file__).with_name(PAGE_NAME).read_text(encoding="utf-8"))
    page = template.substitute(
        title=escape(title),
        warnings="".join(f'<p class="warning">{escape(warning)}</p>' for warning in list_warnings(all_scores)),
        table=_render_table(tables.build_region_table(all_scores)),
        depth=_render_depth_table(all_scores),
        histogram=_render_histogram(all_scores),
        groups=_render_group_tables(all_scores),
        gradient=", ".join(f"rgb({red} {green} {blue})" for red, green, blue in colormap.COLOR_STOPS),
        max_error_degrees=colormap.MAX_ERROR_DEGREES,
        galleries="".join(map(_render_gallery, all_scores)),
    )
    write_text(path, page)


def build_metrics_json(all_scores: Sequence[ModelScores]) -> dict[str, object]:
    """Return the first model's result. With several models, the key `models` lists every result."""
    results = [scores.build_result() for scores in all_scores]
    return {**results[0], "models": results} if len(results) > 1 else {**results[0]}


def check_report_directory(directory: Path) -> None:
    """Raise if writing a report to `directory` would replace a file that is not part of an earlier report."""
    page_path = directory / PAGE_NAME
    if page_path.is_file() and _GENERATOR_TAG in page_path.read_bytes()[:400]:
        return
    for name in (PAGE_NAME, METRICS_NAME, _REGION_TABLE_NAME, _IMAGE_TABLE_NAME):
        if (directory / name).exists():
            raise UserError(
                f"{directory / name} exists and is not part of an earlier report. Choose another directory."
            )


def write_report(directory: Path, title: str, all_scores: Sequence[ModelScores]) -> None:
    write_page(directory / PAGE_NAME, title, all_scores)
    write_json(directory / METRICS_NAME, build_metrics_json(all_scores))
    tables.write_csv(directory / _REGION_TABLE_NAME, tables.build_region_table(all_scores))
    tables.write_csv(directory / _IMAGE_TABLE_NAME, tables.build_image_table(all_scores))
