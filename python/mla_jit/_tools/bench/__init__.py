"""The parts of `mla-jit bench`. They need PyTorch."""
