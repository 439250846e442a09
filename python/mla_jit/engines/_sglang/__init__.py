"""The back end for SGLang 1.0. `_mla_jit_plugins.sglang` registers it."""
