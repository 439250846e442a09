"""Compiles, caches and launches any kernel. It knows nothing of attention."""
