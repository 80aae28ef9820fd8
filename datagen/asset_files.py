"""What the files in an asset directory are for, as far as their names and headers tell."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import OpenImageIO as oiio

from transnormal2_core.errors import UserError

_COLOR_WORDS = re.compile(r"albedo|basecolou?r|col|colou?r|diff|diffuse")
_DATA_WORDS = re.compile(
    r"ambientocclusion|anisotropy|ao|arm|bump|cavity|curvature|disp|displacement|emission|emissive|glossiness|height"
    r"|idmap|mask|metallic|metalness|nor|norm|normal(dx|gl)?|normals|nrm|occlusion|opacity|orm|preview|refl|roughness"
    r"|smoothness|spec|specular|sss|thumb|thumbnail|translucency|transmission"
)
# These also end the names of ordinary textures, such as brushed_metal.jpg.
_AMBIGUOUS_DATA_WORDS = re.compile(r"alpha|gloss|metal|reflection|rough")
_QUALIFIER_WORDS = re.compile(r"\d*k?|bit|directx|dx|gl|map|ogl|opengl|var")
_OBJ_HEADER_LINES = 1000  # `mtllib` precedes the geometry, which may be gigabytes.
_PANORAMA_TOLERANCE = 0.02  # Of the aspect ratio 2:1.


def _split_words(path: Path) -> list[str]:
    """Return the lower-case words of the file's stem, without resolutions and format qualifiers."""
    stem = re.sub(r"_(METALNESS|SPECULAR)$", "", path.stem) if re.search(r"_\d+K_", path.stem) else path.stem
    words = re.findall(r"[a-z]+|\d+k?", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", stem).lower())
    return [word for word in words if not _QUALIFIER_WORDS.fullmatch(word)] or [""]


def has_color_suffix(path: Path) -> bool:
    """Return whether the file's name ends in a word such as `albedo` or `diff`."""
    return bool(_COLOR_WORDS.fullmatch(_split_words(path)[-1]))


def select_color_images(paths: list[Path]) -> list[Path]:
    """Return the images of one directory, without the data maps and previews of downloaded materials."""
    material_names = {
        tuple(word for word in _split_words(path)[:-1] if word != "base") for path in paths if has_color_suffix(path)
    }

    def is_color(path: Path) -> bool:
        words = _split_words(path)
        if has_color_suffix(path):
            return True
        if _DATA_WORDS.fullmatch(words[-1]) or (material_names and _AMBIGUOUS_DATA_WORDS.fullmatch(words[-1])):
            return False
        # A material's other files share its name, to which only the file format may be added.
        stem = [word for word in words if word not in ("jpg", "png")]
        names = ([word for word in name if word not in ("jpg", "png")] for name in material_names)
        return not any(name and stem[: len(name)] == name for name in names)

    return list(filter(is_color, paths))


def is_panorama(path: Path) -> bool:
    """Return whether an image has colour channels and the shape of an equirectangular map."""
    file = oiio.ImageInput.open(str(path))
    if file is None:
        raise UserError(f"{path} is damaged or not an image: {oiio.geterror().strip()}")
    spec = file.spec()
    has_panorama_shape = spec.nchannels >= 3 and abs(spec.width / spec.height / 2 - 1) < _PANORAMA_TOLERANCE
    file.close()
    return has_panorama_shape


def _iterate_statements(path: Path, keywords: tuple[bytes, ...], max_lines: int | None = None) -> Iterator[str]:
    """Yield the arguments of the lines of an OBJ or MTL file that start with one of `keywords`."""
    with path.open("rb") as file:
        for line in itertools.islice(file, max_lines):
            if line.lstrip().startswith(keywords) and len(fields := line.split(maxsplit=1)) == 2:
                yield fields[1].decode(errors="replace").strip().strip('"').replace("\\", "/")


def find_sidecar_files(path: Path) -> list[Path]:
    """Return the buffers, material libraries and textures that a .gltf or .obj file names. They may not exist."""
    if path.suffix.lower() == ".gltf":
        try:
            document = json.loads(path.read_bytes())
            uris = [entry.get("uri", "data:") for key in ("buffers", "images") for entry in document.get(key, ())]
        except (ValueError, AttributeError) as error:
            raise UserError(f"{path} is not a valid glTF file: {error}") from error
        return [path.parent / unquote(uri) for uri in uris if not uri.startswith("data:")]
    if path.suffix.lower() != ".obj":
        return []
    libraries = [path.parent / name for name in _iterate_statements(path, (b"mtllib",), _OBJ_HEADER_LINES)]
    textures = []
    for library in filter(Path.is_file, libraries):
        for arguments in _iterate_statements(library, (b"map_", b"bump", b"disp", b"norm")):
            name = re.sub(r"^(-\w+(\s+(-?[\d.]+|on|off|sphere)(?=\s))*\s+)*", "", arguments)
            candidates = (library.parent / name, library.parent / Path(name).name)
            textures.append(next(filter(Path.is_file, candidates), candidates[0]))
    return [*libraries, *textures]
