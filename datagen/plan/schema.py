"""The data that describes a scene. Lengths are in metres, z is up, and colours are linear RGB."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from ..shapes.family import Role
from ..shapes.mesh import Mesh

Color = tuple[float, float, float]
GlassKind = Literal["clear", "tinted", "frosted", "plastic"]
MaterialKind = GlassKind | Literal["liquid", "opaque", "metal", "clay"]
GLASS_KINDS: tuple[GlassKind, ...] = ("clear", "tinted", "frosted", "plastic")
TRANSPARENT_KINDS: tuple[MaterialKind, ...] = (*GLASS_KINDS, "liquid")
_MAX_UPRIGHT_TILT_DEGREES = 2


@dataclass(frozen=True)
class TextureSpec:
    pattern: str | Path  # A key of `textures.PATTERNS`, `textures.PICTURE`, or an image file.
    seed: int
    tile_size: float
    resolution: int = 256  # Pixels along each side of a generated tile.


@dataclass(frozen=True)
class MaterialSpec:
    kind: MaterialKind
    color: Color = (1, 1, 1)
    roughness: float = 0
    ior: float = 1.5
    texture: TextureSpec | None = None  # Replaces `color`.
    smudges: TextureSpec | None = None  # Adds to the roughness of glass.
    graduation_spacing: float = 0  # Between printed marks, or 0 for no marks.
    bump_height: float = 0  # Of the relief that shading derives from `texture`. Labels ignore it.
    true_shadow: bool = False  # Whether light reaches other surfaces through this glass by refraction alone.
    color_attribute: str = ""  # The mesh attribute that replaces `color`.


@dataclass
class ObjectSpec:
    """One labelled instance: a vessel with its liquid, label and cap, a piece of clutter, or a table or wall.

    `meshes`, `roles` and `materials` have one entry for each part. The first part is the body.
    """

    kind: str  # The name of its family or asset file, or of a part of the environment.
    meshes: list[Mesh]
    roles: list[Role]
    materials: list[MaterialSpec]
    pose: np.ndarray = field(default_factory=lambda: np.eye(4))  # Object to world.
    is_dynamic: bool = False  # Whether the rigid-body simulation decides its final pose.

    @property
    def is_transparent(self) -> bool:
        return self.materials[0].kind in TRANSPARENT_KINDS

    @property
    def is_upright(self) -> bool:
        return bool(self.pose[2, 2] > np.cos(np.radians(_MAX_UPRIGHT_TILT_DEGREES)))

    def remove_liquid(self) -> None:
        if "liquid" in self.roles:
            index = self.roles.index("liquid")
            del self.meshes[index], self.roles[index], self.materials[index]

    def compute_world_vertices(self) -> np.ndarray:
        """Return the N x 3 vertices of all parts in world coordinates."""
        return np.concatenate([mesh.vertices for mesh in self.meshes]) @ self.pose[:3, :3].T + self.pose[:3, 3]


@dataclass(frozen=True)
class LampSpec:
    """A square area light that shines along its -z axis."""

    pose: np.ndarray
    size: float
    watts: float
    color: Color


@dataclass(frozen=True)
class LightingSpec:
    hdri: str | Path  # The name of an HDRI that Blender ships, or a file.
    rotation: float  # Of the HDRI, in radians about z.
    strength: float
    saturation: float  # Of the HDRI. Below 1 it approximates a camera's white balance.
    lamps: list[LampSpec]
    background: Color | None = None  # A uniform world that replaces `hdri`.
    caustics: bool = False
    max_bounces: int = 32


@dataclass(frozen=True)
class RoomBounds:
    """The inside of a closed room that is centred on the z axis."""

    width: float  # Along x.
    length: float  # Along y.
    floor_z: float
    ceiling_z: float


@dataclass
class EnvironmentLayout:
    """The result of an environment's planner. The fields are those of `ScenePlan`."""

    objects: list[ObjectSpec]
    bin_size: tuple[float, float] | None = None
    room: RoomBounds | None = None


@dataclass
class ScenePlan:
    environment: str  # A key of the recipe's `stages`.
    objects: list[ObjectSpec]
    lighting: LightingSpec
    bin_size: tuple[float, float] | None = None  # The inner x and y extent of the bin that dynamic objects fall into.
    room: RoomBounds | None = None


@dataclass(frozen=True)
class CameraSpec:
    """A perspective camera, or without `intrinsics` an orthographic one."""

    pose: np.ndarray  # Camera to world. The camera looks along its -z axis, with y up.
    intrinsics: tuple[float, ...] = ()  # fx, fy, cx, cy in pixels.
    exposure: float | None = None  # In stops. None keeps the scene's value.
    view_transform: str | None = None  # None keeps the scene's value.
    clip: tuple[float, float] = (0.01, 1000)  # The near and far distances.
    span: float = 0  # The width that an orthographic camera sees.
    shift: tuple[float, float] = (0, 0)  # Of an orthographic camera, as fractions of `span`.
