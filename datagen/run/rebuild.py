"""Build the scenes of an existing dataset again, from the recipe in its manifest."""

import dataclasses
import itertools
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from pathlib import Path

from transnormal2_core.dataset import storage
from transnormal2_core.dataset.bop.meshes import MeshRequest, ObjectMesh
from transnormal2_core.errors import UserError
from transnormal2_core.runtime.system import get_cpu_count

from ..asset_library import scan_assets
from ..recipe import Recipe, recipe_from_dict
from .launcher import verify_inputs
from .manifest import build_manifest
from .mesh_files import read_meshes
from .messages import MeshesRequest, RenderRequest
from .pool import WorkerPool

_MAX_MESH_WORKER_COUNT = 4  # More would wait for the export, which is sequential.


def load_stored_recipe(root: Path, assets: str | None, blend: str | None) -> Recipe:
    """Return the recipe of the dataset `root`, with absolute paths. Raise if its inputs are missing or have changed.

    `assets` and `blend` are the paths of the inputs if they have moved, and None otherwise.
    """
    table = storage.read_manifest(root)["recipe"]
    for key, moved_path in {"assets": assets, "blend": blend}.items():
        if table[key]:
            path = (Path(moved_path).expanduser() if moved_path else root.resolve() / table[key]).resolve()
            if not path.exists():
                raise UserError(f"{path} does not exist. Give the path of this dataset's input as --{key}.")
            table[key] = str(path)
    recipe = recipe_from_dict(table)
    build_manifest(recipe, root)  # This compares the inputs' digests.
    return recipe


def save_blend(root: Path, recipe: Recipe, key: str) -> Path:
    """Save the scene of the sample `key` beside its images, and return the file's path."""
    scene_index, view_index = storage.parse_sample_key(key)
    if scene_index not in recipe.list_scene_indices() or view_index >= recipe.views:
        raise UserError(f"{root} has no sample '{key}': it has {recipe.scenes} scene(s) of {recipe.views} view(s).")
    path = storage.get_field_path(root.resolve(), storage.format_sample_key(scene_index, view_index), "blend")
    if path.exists():
        raise UserError(f"{path} already exists. Move or delete it first.")
    request = RenderRequest(
        command="render",
        recipe=dataclasses.asdict(recipe),
        scene=scene_index,
        views=[view_index],
        device="cpu",
        threads=0,
        save_as=str(path),
    )
    with closing(WorkerPool(use_bundled_ocio=not recipe.blend)) as pool:
        pool.send_request(request)
    return path


class SceneMeshSource:
    """The meshes of the scenes of the dataset `root`, which Blender workers build without rendering them."""

    def __init__(self, root: Path, recipe: Recipe) -> None:
        self._root = root
        self._recipe = recipe

    def list_asset_names(self) -> list[str]:
        library = scan_assets(self._recipe.assets)
        return [path.name for path in (*library.glass, *library.opaque)]

    def iter_meshes(self, requests: Iterable[MeshRequest]) -> Generator[dict[int, ObjectMesh], None, None]:
        """Yield the meshes by instance id for each request, in order."""
        with (
            tempfile.TemporaryDirectory(prefix="transnormal2-") as directory,
            closing(WorkerPool(use_bundled_ocio=not self._recipe.blend)) as pool,
        ):
            # Linked libraries and buffers hold geometry. What was missing during generation may still be.
            lenient_recipe = dataclasses.replace(self._recipe, allow_missing=True)
            verify_inputs(pool, lenient_recipe, self._root, storage.read_manifest(self._root))
            jobs = self._iter_jobs(requests, Path(directory))
            for job, reply in pool.run_jobs_in_order(jobs, min(get_cpu_count(), _MAX_MESH_WORKER_COUNT)):
                if "error" in reply:
                    raise UserError(f"Scene {job['scene']} could not be rebuilt: {reply['error']}")
                meshes = read_meshes(Path(job["path"]))
                Path(job["path"]).unlink()
                yield from itertools.repeat(meshes, len(job["views"]))

    def _iter_jobs(self, requests: Iterable[MeshRequest], directory: Path) -> Iterator[MeshesRequest]:
        """Yield one job for the consecutive requests that have the same geometry."""
        recipe_table = dataclasses.asdict(self._recipe)
        groups = itertools.groupby(
            requests, lambda request: (request.scene_index, self._recipe.get_frame_number(request.view_index))
        )
        for job_index, ((scene_index, _), group) in enumerate(groups):
            views = list(group)
            yield MeshesRequest(
                command="meshes",
                recipe=recipe_table,
                scene=scene_index,
                views=[view.view_index for view in views],
                instance_ids=sorted({instance_id for view in views for instance_id in view.instance_ids}),
                path=str(directory / f"{job_index}.npz"),
            )
