"""`NormalDataset`: any supported dataset as a map-style dataset for a `torch.utils.data.DataLoader`."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast, get_args

import numpy as np

from ..dataset import storage
from ..dataset.fields import COLOR, FIELD_TYPES, VARIANT_FIELDS, read_field
from ..dataset.schema import SampleMeta
from ..errors import UserError, make_unknown_name_error
from ..imaging import axes, image_io
from ..runtime.files import read_json
from . import SplitSelection, open_dataset
from .sample import Entry, FieldLocator, Sample

Item = dict[str, np.ndarray | str]
_FieldReader = Callable[[str], np.ndarray | None]  # From a name in `fields` to its values, or None if they are absent.

if TYPE_CHECKING:  # Type checkers require this base class of a loader's dataset. At run time, torch does not.
    from torch.utils.data import Dataset

    _MapStyleDataset = Dataset[Item]
else:
    _MapStyleDataset = object

_FILES_BY_NAME = {field.partition(".")[0]: field for field in FIELD_TYPES}
_CAMERA_NAMES = ("intrinsics", "camera_to_world")
_SAMPLE_ATTRIBUTES = ("normal", "depth", "instance", "transparent", "intrinsics")
FIELD_NAMES = (*_FILES_BY_NAME, "valid", *_CAMERA_NAMES)


def _read_generated_field(locate_field: FieldLocator, name: str) -> np.ndarray | None:
    if name in _CAMERA_NAMES:
        return np.array(cast(SampleMeta, read_json(locate_field(storage.META_FIELD))).get(name), np.float32)
    field = _FILES_BY_NAME[name]
    path = locate_field(field)
    if not path.exists():
        return None
    values = read_field(path, field)
    return values / np.float32(255) if FIELD_TYPES[field] is COLOR else values


def _get_sample_field(sample: Sample, name: str) -> np.ndarray | None:
    if name == "rgb":
        return sample.get_aligned_rgb()
    if name == "changed_rgb":
        return sample.changed
    return getattr(sample, name) if name in _SAMPLE_ATTRIBUTES else None


def _make_absent_field_error(name: str) -> UserError:
    variants = [variant for variant, fields in VARIANT_FIELDS.items() if _FILES_BY_NAME.get(name) in fields]
    advice = f" It belongs to `generate --variants {variants[0]}`." if variants else ""
    return UserError(f"It has no field '{name}'.{advice}")


def _convert_for_torch(values: np.ndarray) -> np.ndarray:
    """Return a new contiguous array with the channels first. torch has few operations for uint16."""
    values = np.moveaxis(values, 2, 0) if values.ndim == 3 else values
    dtype = {"b": np.bool_, "u": np.int64}.get(values.dtype.kind, np.float32)
    return np.array(values, dtype, order="C")


class NormalDataset(_MapStyleDataset):
    """The samples of a dataset in any supported layout, by index. It needs no torch, and can be pickled.

    An item is a dict of numpy arrays with the channels first, and the sample's `name`. docs/python-api.md lists the
    fields.

    Args:
        path: A dataset's root, a directory inside it, or one shard.
        split: `train`, `val`, `test` or `all`.
        fields: The names of the arrays of an item. Of a generated dataset, only their files are read.

    Raises:
        UserError: `split` or a field is unknown, `path` has no samples in `split`, or the first sample lacks a field.
    """

    def __init__(
        self, path: str | os.PathLike[str], split: SplitSelection = "all", fields: Sequence[str] = ("rgb", "normal")
    ) -> None:
        if split not in get_args(SplitSelection):
            raise make_unknown_name_error("split", split, get_args(SplitSelection))
        self.fields = (fields,) if isinstance(fields, str) else tuple(fields)
        for name in self.fields:
            if name not in FIELD_NAMES:
                raise make_unknown_name_error("field", name, FIELD_NAMES)
        image_io.disable_thread_pools()  # A forked loader would wait for threads that it does not have.
        self._dataset = open_dataset(Path(path).expanduser(), split)
        self[0]  # An absent field is reported now, instead of in a loader's process.

    def __len__(self) -> int:
        return len(self._dataset.entries)

    def __getitem__(self, index: int) -> Item:
        entry = self._dataset.entries[index]
        with entry.add_path_to_errors():
            if entry.open_fields is None:
                return self._create_item(entry, functools.partial(_get_sample_field, entry.load()))
            with entry.open_fields() as locate_field:
                return self._create_item(entry, functools.partial(_read_generated_field, locate_field))

    def _create_item(self, entry: Entry, read_values: _FieldReader) -> Item:
        read_values = functools.cache(read_values)
        item: Item = {"name": self._dataset.get_entry_name(entry)}
        for name in self.fields:
            values = read_values("normal" if name == "valid" else name)
            if values is None:
                raise _make_absent_field_error(name)
            item[name] = _convert_for_torch(axes.has_surface(values) if name == "valid" else values)
        return item
