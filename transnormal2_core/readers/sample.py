"""The types that a reader defines and returns: a `Layout` finds `Entry` values, and each of those loads a `Sample`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..dataset.provenance import Origin
from ..dataset.schema import ObjectRecord, Split
from ..errors import UserError
from ..imaging import axes, image_io

FieldLocator = Callable[[str], Path]  # From a field name, such as `rgb.png`, to its file, which need not exist.


@dataclass
class SensorFrame:
    """The inputs and the ground truth of depth completion, at the size of the sample's labels."""

    sensor_depth: np.ndarray  # H x W float32 meters, zero where there is no reading
    true_depth: np.ndarray  # The same, zero where it is unknown
    intrinsics: np.ndarray  # 3 x 3


@dataclass
class Sample:
    """An image and its labels. `rgb` and `changed` may have another size than the H x W labels."""

    rgb: np.ndarray  # 3 channels of float32 sRGB in [0, 1]
    normal: np.ndarray  # H x W x 3 float32 unit vectors in the `opengl` axes, zero where unknown
    transparent: np.ndarray | None = None  # H x W bool, if the dataset marks glass
    glass_only: bool = False  # Whether the benchmark scores only the `transparent` pixels.
    changed: np.ndarray | None = None  # Like `rgb`, of the same geometry with other materials.
    instance: np.ndarray | None = None  # H x W uint16 ids of `objects`, zero where there is no surface
    objects: list[ObjectRecord] = field(default_factory=list)
    depth: np.ndarray | None = None  # H x W float32 metres along the optical axis, zero where there is no surface
    focal_length: tuple[float, float] | None = None  # fx, fy of a perspective camera, in pixels of the labels
    intrinsics: np.ndarray | None = None  # 3 x 3 of a perspective camera, if the principal point is known too
    load_sensor_frame: Callable[[], SensorFrame] | None = None  # For a dataset that stores a sensor's depth.

    def __post_init__(self) -> None:
        size = self.normal.shape[:2]
        for name, label in {"transparent": self.transparent, "instance": self.instance, "depth": self.depth}.items():
            if label is not None and label.shape != size:
                raise UserError(f"The label '{name}' has the shape {label.shape}, but the normal map has {size}.")

    def get_valid_mask(self) -> np.ndarray:
        """Return the H x W bool mask of the pixels that are scored."""
        has_normal = axes.has_surface(self.normal)
        return has_normal & self.transparent if self.glass_only and self.transparent is not None else has_normal

    def get_aligned_rgb(self) -> np.ndarray:
        """Return `rgb` at the size of the labels."""
        size = self.normal.shape[:2]
        return self.rgb if self.rgb.shape[:2] == size else image_io.resize_image(self.rgb, *size)


@dataclass(frozen=True)
class Entry:
    """A sample that is not loaded yet."""

    image: Path  # The RGB file. For a shard, the path that it would have after extraction.
    load: Callable[[], Sample]  # Data loaders pickle this, so use `functools.partial` of a module-level function.
    scene: str  # Samples with the same value stay in the same split when training chooses its own.
    split: Split | None = None  # None if the dataset defines no splits.
    is_public_test: bool = False  # Whether published scores use this split. `evaluate` then omits the train split.
    origin: Origin | None = None  # Only for generated samples.
    # Only for samples in the format of `generate`: gives access to single files, without loading the others.
    open_fields: Callable[[], AbstractContextManager[FieldLocator]] | None = None

    def read(self) -> Sample:
        with self.add_path_to_errors():
            return self.load()

    @contextmanager
    def add_path_to_errors(self) -> Iterator[None]:
        """Put the image's path in front of the message of a `UserError`."""
        try:
            yield
        except UserError as error:
            raise UserError(f"Sample {self.image}: {error}") from error


@dataclass(frozen=True)
class Layout:
    """How to recognise the files of one dataset."""

    name: str
    suffixes: tuple[str, ...]  # In lower case. `find_entries` receives the files whose names end in one of them.
    find_entries: Callable[[Iterable[Path]], Iterator[Entry]]
    # A regular expression for the names of directories that hold labels but no images. Given one, the search starts
    # from its parent.
    label_directory_pattern: str = ""
    # What to tell the user if no layout finds a sample, but a file's name ends in the key.
    advice_by_suffix: Mapping[str, str] = field(default_factory=dict)


def replace_name_suffix(path: Path, old_suffix: str, new_suffix: str) -> Path:
    """Return the sibling of `path` whose name ends in `new_suffix`. The name of `path` ends in `old_suffix`."""
    return path.with_name(path.name[: -len(old_suffix)] + new_suffix)
