"""Stands in for the three compiled operators that vLLM's GPU wheel lacks on a CPU.

As a worker extension, it is imported by every worker.
"""

import probe  # noqa: F401
import torch
from vllm import _custom_ops

# With AMX, vLLM would want compiled matrix products too.
torch.cpu._is_amx_tile_supported = lambda: False
_operators = torch.library.Library("_C", "FRAGMENT")
_operators.define("init_cpu_memory_env(int[] nodes) -> ()")
_operators.impl("init_cpu_memory_env", lambda nodes: None, "CompositeExplicitAutograd")
# A layer looks this up, though with no custom operators enabled it never calls it.
_operators.define("silu_and_mul(Tensor! out, Tensor input) -> ()")


def _write_cache(latent, rope, kv_cache, slots, kv_cache_dtype, scale, skip_scale=False):
    rows, slots = torch.cat([latent, rope], -1)[: len(slots)][slots >= 0], slots[slots >= 0]
    if kv_cache_dtype.startswith("fp8"):
        rows = (rows.float() / scale).to(torch.float8_e4m3fn).view(kv_cache.dtype)
    kv_cache[slots // kv_cache.shape[1], slots % kv_cache.shape[1]] = rows


_custom_ops.concat_and_cache_mla = _write_cache


class Extension:
    pass
