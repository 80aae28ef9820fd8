"""The comparison that ends a training run, against formulas and simulated errors."""

import numpy as np
import pytest

from transnormal2_core.training.comparison import compare_errors, describe_outcome


def compare_glass_errors(before, after, scenes=None, pixel_counts=100):
    """`before` and `after` hold each image's mean error in degrees."""
    pixel_counts = np.broadcast_to(pixel_counts, len(before))

    def create_image_errors(means):
        return [{"transparent": (mean * count, count)} for mean, count in zip(means, pixel_counts, strict=True)]

    return compare_errors(create_image_errors(before), create_image_errors(after), scenes or ["scene"] * len(before))


def test_means_weight_images_by_pixel_count():
    (change,) = compare_glass_errors([10, 30], [10, 10], pixel_counts=[300, 100])
    assert (change.before, change.after, change.format_relative_change()) == (15, 10, "-33 %")


def test_interval_matches_standard_error_of_paired_differences():
    rng = np.random.default_rng(0)
    before = rng.uniform(10, 60, 200)
    differences = rng.normal(-1, 2, 200)
    (change,) = compare_glass_errors(before, before + differences)
    margin = 1.96 * differences.std() / 200**0.5
    assert change.interval == pytest.approx((differences.mean() - margin, differences.mean() + margin), abs=0.03)


def test_repeated_views_of_a_scene_do_not_narrow_the_interval():
    after = np.random.default_rng(0).normal(20, 2, 12)
    scenes = [f"scene {index:02}" for index in range(12)]
    (expected,) = compare_glass_errors([20] * 12, after, scenes)
    (actual,) = compare_glass_errors([20] * 48, np.tile(after, 4), scenes * 4)
    assert actual.interval == pytest.approx(expected.interval)


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ([14, 16] * 10, "Training helped: the error on glass fell by 5.0 degrees."),
        ([21, 23] * 10, "Nothing was gained on glass: its error rose by 2.0 degrees."),
        ([15, 24.5] * 10, "Nothing was gained on glass: the change is within"),
        ([20] * 20, "Nothing was gained: no step beat the starting weights"),
        ([5] * 9, "It is not known whether training helped"),
    ],
)
def test_outcome_claims_a_gain_only_with_evidence(after, expected):
    assert describe_outcome(compare_glass_errors([20] * len(after), after)).startswith(expected)
