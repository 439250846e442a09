"""The subcommands of `mla-jit`, each a module of its name.

A module's docstring is its help. It defines `add_arguments(parser)` and `run(arguments)`, which
returns the exit status. All are imported at start-up, so they import PyTorch only in `run`.
"""
