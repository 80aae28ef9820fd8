"""Random number generators that are seeded by their purpose, so that no result depends on order, worker or clock."""

from random import Random


def create_rng(*seed_parts: object) -> Random:
    """Return a generator seeded by a hash of `seed_parts`, such as (seed, scene_index, "light").

    The parts are part of the stored format: other parts give other scenes.
    """
    return Random("/".join(map(str, seed_parts)))


def sample_log_uniform(rng: Random, low: float, high: float) -> float:
    """Return a number between the positive bounds `low` and `high` whose logarithm is uniformly distributed."""
    return low * (high / low) ** rng.random()


def draw_event(rng: Random, probability: float) -> bool:
    """Return True with `probability`. At 0 this consumes no number, so a recipe key that is off alters no scene."""
    return probability > 0 and rng.random() < probability
