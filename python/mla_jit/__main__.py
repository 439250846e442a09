"""`python -m mla_jit` is the `mla-jit` command."""

import sys

from ._tools.cli import main

sys.exit(main())
