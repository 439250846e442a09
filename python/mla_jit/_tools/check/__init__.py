"""`mla-jit check`: runs the kernels on a device, and compares them with known results."""
