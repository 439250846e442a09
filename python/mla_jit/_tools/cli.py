"""The `mla-jit` command."""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Sequence

from .. import __version__
from . import commands as _commands


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="mla-jit", description="DeepSeek MLA decode, compiled just in time."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(_commands.__path__):
        module = importlib.import_module(f"{_commands.__name__}.{found.name}")
        description = module.__doc__ or ""
        command = commands.add_parser(
            found.name, help=description.partition("\n")[0], description=description
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    try:
        status: int = arguments.run(arguments)
    except (ValueError, TypeError, OSError, RuntimeError, ModuleNotFoundError) as error:
        print(f"mla-jit: error: {error}", file=sys.stderr)
        return 1
    return status
