"""The command line: bench, tune, inspect and export."""
