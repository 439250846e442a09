"""`python -m mla_jit` is the `mla-jit` command."""

import sys

from ._cli import main

sys.exit(main())
