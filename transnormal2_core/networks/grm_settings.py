"""The architecture of a Geometric Refinement Module, as a checkpoint's `config.json` stores it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

from ..errors import UserError
from ..runtime import settings
from ..runtime.settings import bounded_field

NORM_GROUP_COUNT = 8


@dataclass(frozen=True)
class GrmSettings:
    hidden_channels: int = bounded_field(64, NORM_GROUP_COUNT, 1024)
    edge_channels: int = bounded_field(32, 0, 1024)
    num_blocks: int = bounded_field(4, 0, 64)
    use_rgb: bool = True
    dilations: tuple[int, ...] = bounded_field((), 1, 256)
    anchor_radius: int = bounded_field(4, 0, 256)
    anchor_eps: float = bounded_field(0.01, 0, 1e6)
    residual_scale: float = 1.0
    residual_clip_deg: float = bounded_field(0.0, -90, 89.9)
    initial_alpha: float = bounded_field(0.5, 0, 1)

    def __post_init__(self) -> None:
        if self.hidden_channels % NORM_GROUP_COUNT:
            raise UserError(
                f"'grm.hidden_channels' must be a multiple of {NORM_GROUP_COUNT}, got {self.hidden_channels}."
            )
        if 0 < len(self.dilations) < self.num_blocks:
            raise UserError(
                f"'grm.dilations' has {len(self.dilations)} value(s), but 'grm.num_blocks' is {self.num_blocks}."
            )

    @classmethod
    def from_config(cls, table: Mapping[str, object] | None) -> "GrmSettings":
        """Read the `grm` table of a checkpoint's config. Unknown keys and null values are ignored."""
        field_names = {field.name for field in dataclasses.fields(cls)}
        overrides = {key: value for key, value in (table or {}).items() if key in field_names and value is not None}
        return settings.apply_overrides(cls(), overrides, "grm.")
