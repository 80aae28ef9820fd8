"""The `study` command, on tiny models."""

import csv

import numpy as np
import pytest

from transnormal2_core.studies.refinement import compute_radial_power

MINIMAL_CONFIG = """
steps = 2
grm_steps = 2
sizes = [32]
grm_sizes = [32]
working_size = 42
accumulate = 1
loaders = 0
validation_images = 1
"""


@pytest.mark.parametrize(
    ("study", "row_count"),
    [("vae", 1), ("refiners", 7), ("edges", 3), ("spectrum", 3), ("losses", 5), ("grm-size", 5), ("lora-rank", 4)],
)
def test_study_writes_table_with_distinct_rows(cli, sphere_dataset, tiny_flux, tiny_dino, tmp_path, study, row_count):
    (tmp_path / "config.toml").write_text(MINIMAL_CONFIG)
    model_arguments = (
        ["--model", tiny_dino]
        if study in ("losses", "lora-rank")
        else ["--model", tiny_flux[1], "--base-model", tiny_flux[0]]
    )
    status, text = cli(
        "study",
        study,
        sphere_dataset / "scene_000000",
        "--out",
        tmp_path / "out",
        "--config",
        tmp_path / "config.toml",
        *model_arguments,
    )
    assert status == 0, text
    _, *table = csv.reader((tmp_path / f"out/{study}.csv").open())
    assert len(table) == row_count
    assert len({row[1] for row in table}) > row_count // 2


def test_radial_power_peaks_at_input_frequency():
    wave = np.broadcast_to(np.sin(2 * np.pi * 0.38 * np.arange(128))[:, None], (96, 128, 3))
    assert compute_radial_power(wave).argmax() == int(0.38 * 96)
