"""The requests that the launcher sends to `worker.py`, and their replies. Paths are strings, because these are JSON."""

from typing import Literal, NotRequired, TypedDict

from transnormal2_core.dataset.schema import RecipeTable


class DescribeRequest(TypedDict):
    command: Literal["describe"]
    device: str  # A value of --device.


class DescribeReply(TypedDict):
    blender_version: str
    has_denoiser: bool
    gpu_count: int


class InspectRequest(TypedDict):
    command: Literal["inspect"]
    recipe: RecipeTable


class InspectReply(TypedDict):
    files: list[str]  # The absolute paths of the files that the .blend or the assets link to.
    missing: list[str]  # A description of each dependency that is not available.
    notes: list[str]  # Assumptions and omissions, for the user.


class RenderRequest(TypedDict):
    """Render `views` of one scene into `output_directory`, or with `save_as` save the scene of the first view."""

    command: Literal["render"]
    recipe: RecipeTable
    scene: int
    views: list[int]
    device: str
    threads: int  # 0 for all cores.
    slot: NotRequired[int]  # The worker's index, which selects its GPU. `WorkerPool` sets it.
    workers_per_device: NotRequired[int]
    output_directory: NotRequired[str]
    recipe_id: NotRequired[str]  # Required with `output_directory`.
    save_as: NotRequired[str]


class RenderReply(TypedDict):
    device: str  # The name of the device that Cycles used.


class MeshesRequest(TypedDict):
    """Save the meshes of `instance_ids` in `views` of a scene to `path`, with `mesh_files.write_meshes`."""

    command: Literal["meshes"]
    recipe: RecipeTable
    scene: int
    views: list[int]  # They have the same geometry.
    instance_ids: list[int]
    path: str
