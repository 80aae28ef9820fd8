"""The record of which files `predict` wrote into a directory, and from which input.

With it, a second run replaces its own outputs for the same inputs, but never another input's outputs or the user's
files, such as a dataset's ground truth, and does not mistake its outputs for inputs. Inputs are identified by the
digest of their content, since a memory card presents different photographs under the same paths.
"""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

from ..errors import UserError

MANIFEST_NAME = ".transnormal2-results"


class OutputManifest:
    """An append-only file with one JSON line, `[output path, input digest]`, for each output."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self._path = self.directory / MANIFEST_NAME
        self._digests: dict[str, str | None] = {}  # Release 0.3.0 recorded paths without digests.
        if self._path.is_file():
            for line in self._path.read_bytes().splitlines():
                with contextlib.suppress(ValueError):  # A killed run may have left a partial line.
                    entry = json.loads(line)
                    name, digest = (entry, None) if isinstance(entry, str) else entry
                    self._digests[name] = digest

    def _get_name(self, path: Path) -> str:
        return path.relative_to(self.directory).as_posix()

    def contains_output(self, path: Path) -> bool:
        return path.is_relative_to(self.directory) and self._get_name(path) in self._digests

    def get_input_digest(self, path: Path) -> str | None:
        """Return the digest of the input from which `path` was written, or None if it is not recorded."""
        return self._digests.get(self._get_name(path))

    def record_output(self, path: Path, input_digest: str) -> None:
        """Call this before writing `path`, so that a killed run leaves no unrecorded output."""
        if self.get_input_digest(path) != input_digest:
            with self._path.open("a") as file:
                file.write("\n" + json.dumps([self._get_name(path), input_digest]))
            self._digests[self._get_name(path)] = input_digest


def check_no_conflicts(conflicting_paths: Sequence[Path]) -> None:
    """Raise if there are existing files that a run would replace although they are not its own outputs."""
    if conflicting_paths:
        raise UserError(
            f"{len(conflicting_paths)} existing file(s) were not written by predict for the same inputs, such as "
            f"{conflicting_paths[0]}. Choose another --out, or add --overwrite."
        )
