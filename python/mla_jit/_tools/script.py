"""Runs a user's script, to see the kernels that it launches."""

import argparse
import runpy
import sys
from collections.abc import Callable, Container
from pathlib import Path

from .._runtime.watch import Launched, watcher


def run_script(path: Path, on_launch: Callable[[Launched], object]) -> None:
    """Calls `on_launch` before the first launch of each kernel on each grid."""
    seen: set[object] = set()

    def on_first(launched: Launched) -> None:
        if (key := (launched.variant, repr(launched.grid))) not in seen:
            seen.add(key)
            # Its own launches are not the script's.
            inner = watcher.set(lambda _: None)
            try:
                on_launch(launched)
            finally:
                watcher.reset(inner)

    before, outer = (sys.argv, sys.path), watcher.set(on_first)
    sys.argv, sys.path = [str(path)], [str(path.resolve().parent), *sys.path]
    try:
        runpy.run_path(str(path), run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise
    finally:
        sys.argv, sys.path = before
        watcher.reset(outer)
    if not seen:
        raise ValueError(f"{path} launches no kernel; expected a script that calls `launch`")


def refuse_decode_options(
    arguments: argparse.Namespace,
    add_arguments: Callable[[argparse.ArgumentParser], None],
    others: Container[str],
) -> None:
    """They say nothing of a user's kernel, and would be ignored."""
    parser = argparse.ArgumentParser()
    add_arguments(parser)
    for action in parser._actions[1:]:
        is_given = getattr(arguments, action.dest) != action.default
        if action.option_strings and action.dest not in others and is_given:
            raise ValueError(
                f"{action.option_strings[0]} is for decode, not for a file of your own"
            )
