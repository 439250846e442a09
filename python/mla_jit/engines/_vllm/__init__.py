"""The back end for vLLM 0.35. `_mla_jit_plugins.vllm` registers it."""
