"""What all of `pack`'s formats share: the output directory's manifest, and copying verified files."""

from pathlib import Path

from ..errors import UserError
from ..imaging import image_io
from ..runtime.files import atomic_write, check_output_directory, remove_partial_files, write_json
from ..runtime.privacy import remove_private_paths
from . import storage
from .schema import Manifest, PackFormat

# A dataset may be extended or moved between two runs of `pack`.
_IGNORED_RECIPE_KEYS = ("scenes", "scene_indices", "views", "assets", "blend")


def _get_dataset_identity(manifest: Manifest) -> tuple[object, ...]:
    recipe = {key: value for key, value in manifest["recipe"].items() if key not in _IGNORED_RECIPE_KEYS}
    return manifest["inputs_sha256"], manifest.get("versions"), recipe


def prepare_output_directory(output_directory: Path, source: Manifest, pack_format: PackFormat) -> None:
    """Raise unless `output_directory` is empty or an earlier pack of `source`. Remove an interrupted run's files."""
    check_output_directory(output_directory, storage.MANIFEST_NAME, "a packed dataset")
    if not (output_directory / storage.MANIFEST_NAME).exists():
        return
    previous = storage.read_manifest(output_directory)
    if previous.get("packed_as") != pack_format or _get_dataset_identity(previous) != _get_dataset_identity(source):
        raise UserError(
            f"{output_directory} holds another dataset, or another format than {pack_format}. Choose another --out."
        )
    for directory in (output_directory, *output_directory.rglob("*/")):
        remove_partial_files(directory)


def write_packed_manifest(output_directory: Path, manifest: Manifest, pack_format: PackFormat) -> None:
    """Write a copy of `manifest` that is fit for sharing. Release 0.3.0 stored absolute paths in the recipe."""
    packed: Manifest = {**manifest, "recipe": remove_private_paths(manifest["recipe"]), "packed_as": pack_format}
    write_json(output_directory / storage.MANIFEST_NAME, packed)


def read_verified_bytes(root: Path, key: str, field: str) -> bytes:
    """Return the content of a sample's file. Raise if it cannot be decoded."""
    path = storage.get_field_path(root, key, field)
    if field == storage.META_FIELD:
        storage.read_meta(root, key)
    else:
        image_io.verify_image_file(path)
    return path.read_bytes()


def copy_verified_file(root: Path, key: str, field: str, destination: Path) -> None:
    with atomic_write(destination) as partial_path:
        partial_path.write_bytes(read_verified_bytes(root, key, field))
