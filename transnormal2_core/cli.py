"""The `transnormal2` command.

Each subcommand is a module: its docstring is its help, and it has `add_arguments(parser)` and `run(options)`. They are
found through entry points, so that `datagen` can add subcommands without the core importing it. They import their
large dependencies inside `run`, which keeps --help fast.
"""

import argparse
import sys
from collections.abc import Sequence
from importlib.metadata import entry_points

from .runtime.entry_point import run_command
from .version import __version__

_DESCRIPTION = "Generate glass scenes with exact normals, then predict, train and score."
_EXAMPLES = """examples:
  transnormal2 demo
  transnormal2 generate --out data --scenes 100
  transnormal2 predict photos --out normals
  transnormal2 evaluate data --report report
  transnormal2 train --data data --out my-model
"""


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    """Return the parsed options, whose `run` attribute is the selected subcommand's function."""
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        "transnormal2", description=_DESCRIPTION, epilog=_EXAMPLES, formatter_class=formatter
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for entry_point in sorted(entry_points(group="transnormal2.commands"), key=lambda entry_point: entry_point.name):
        module = entry_point.load()
        summary, _, details = module.__doc__.partition("\n\n")
        subparser = subparsers.add_parser(
            entry_point.name, help=summary, description=summary, epilog=details, formatter_class=formatter
        )
        module.add_arguments(subparser)
        subparser.set_defaults(run=module.run)
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse_arguments(arguments)
    return run_command(lambda: options.run(options))


if __name__ == "__main__":
    sys.exit(main())
