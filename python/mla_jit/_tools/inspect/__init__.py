"""What `mla-jit inspect` shows: reports on machine code, and drawings of layouts."""
