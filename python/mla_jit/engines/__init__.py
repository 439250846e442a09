"""Back ends for inference engines."""
