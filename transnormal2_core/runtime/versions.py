"""The check of the `format_version` that every stored format carries."""

from pathlib import Path

from ..errors import UserError


def check_format_version(found: object, supported: int, source: str | Path) -> None:
    """Raise unless the version `found` in `source`, a path or a phrase such as "The recipe", is `supported`."""
    if found != supported:
        advice = " Upgrade transnormal2 to open it." if isinstance(found, int) and found > supported else ""
        raise UserError(f"{source} has format version {found!r}; this release reads version {supported}.{advice}")
