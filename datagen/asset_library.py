"""The user's own meshes, HDRIs and textures, found in a directory."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path

from transnormal2_core.dataset.storage import MANIFEST_NAME
from transnormal2_core.errors import UserError
from transnormal2_core.runtime.files import iter_files

from .asset_files import find_sidecar_files, has_color_suffix, is_panorama, select_color_images

UNITLESS_SUFFIXES = (".obj", ".stl", ".ply")
MESH_SUFFIXES = (".glb", ".gltf", *UNITLESS_SUFFIXES, ".blend")
HDRI_SUFFIXES = (".hdr", ".exr")
TEXTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff")


@dataclass
class AssetLibrary:
    glass: list[Path] = field(default_factory=list)  # Meshes that become transparent.
    opaque: list[Path] = field(default_factory=list)  # Meshes under a directory named `opaque`.
    hdris: list[Path] = field(default_factory=list)
    textures: list[Path] = field(default_factory=list)
    unused_images: list[Path] = field(default_factory=list)  # Data maps, previews, and HDR images of other shapes.

    def list_files(self) -> list[Path]:
        """Return the files that scenes may use."""
        return [*self.glass, *self.opaque, *self.hdris, *self.textures]


def _add_images(library: AssetLibrary, images: list[Path]) -> None:
    """Sort `images` into HDRIs and textures. Those that a mesh file names belong to that mesh alone."""
    meshes = [*library.glass, *library.opaque] if images else []
    sidecars = {sidecar.resolve() for mesh in meshes for sidecar in find_sidecar_files(mesh)}
    standalone = [path for path in images if path.resolve() not in sidecars]
    for _, group in itertools.groupby(standalone, lambda path: path.parent):
        paths = list(group)
        color_images = set(select_color_images(paths))
        for path in paths:
            is_hdr = path.suffix.lower() in HDRI_SUFFIXES
            if path not in color_images or (is_hdr and not has_color_suffix(path) and not is_panorama(path)):
                library.unused_images.append(path)
            else:
                (library.hdris if is_hdr and not has_color_suffix(path) else library.textures).append(path)


def scan_assets(directory: str) -> AssetLibrary:
    """Return the assets below `directory`, or none if it is the empty string. Raise if it holds none."""
    library = AssetLibrary()
    if not directory:
        return library
    files = list(iter_files(Path(directory)))
    dataset_directories = {
        path.parent for path in files if path.name == MANIFEST_NAME
    }  # The output may be a subdirectory.
    images = []
    for path in (path for path in files if dataset_directories.isdisjoint(path.parents)):
        suffix = path.suffix.lower()
        if suffix in MESH_SUFFIXES:
            is_opaque = "opaque" in (part.lower() for part in path.relative_to(directory).parts)
            (library.opaque if is_opaque else library.glass).append(path)
        elif suffix in (*HDRI_SUFFIXES, *TEXTURE_SUFFIXES):
            images.append(path)
    _add_images(library, images)
    if not library.list_files():
        suffixes = ", ".join((*MESH_SUFFIXES, *HDRI_SUFFIXES, *TEXTURE_SUFFIXES))
        reason = " Its images are neither colour maps nor 2:1 panoramas." if images else ""
        raise UserError(
            f"No assets in {directory}: it must be a directory that holds files ending in {suffixes}.{reason}"
        )
    return library
