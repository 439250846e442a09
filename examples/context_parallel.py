"""Context-parallel decode: each rank holds part of every sequence's cache.

A rank decodes over its own shard, the ranks exchange results and their lse, and `mla_jit.merge`
gives the attention over the whole cache. This runs two ranks on one machine, on the CPU.
"""

import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist

import mla_jit

RANKS, HEADS = 2, 16
# The first sequence leaves rank 1 with an empty shard.
LENGTHS = [1, 300, 1025]


def decode_across_ranks(
    q: torch.Tensor, shard: torch.Tensor, shard_indptr: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    out, lse = mla_jit.decode(q, shard, kv_indptr=shard_indptr, return_lse=True)
    outs = out.new_empty(dist.get_world_size(), *out.shape)
    lses = lse.new_empty(dist.get_world_size(), *lse.shape)
    dist.all_gather(list(outs), out)
    dist.all_gather(list(lses), lse)
    return mla_jit.merge(outs, lses)


def run_rank(rank: int, rendezvous: str) -> None:
    dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=RANKS)
    # Every rank draws the same batch, and keeps every second token of it.
    torch.manual_seed(0)
    q = torch.randn(len(LENGTHS), HEADS, 576).bfloat16()
    caches = [torch.randn(length, 576).bfloat16() for length in LENGTHS]
    shards = [cache[rank::RANKS] for cache in caches]
    shard_indptr = torch.tensor([0, *map(len, shards)]).cumsum(0).int()
    out, lse = decode_across_ranks(q, torch.cat(shards), shard_indptr)
    dist.destroy_process_group()

    for seq, cache in enumerate(caches):
        scores = q[seq].double() @ cache.double().T / 576**0.5
        expected = scores.softmax(dim=-1) @ cache[:, :512].double()
        error = ((out[seq] - expected).norm(dim=-1) / expected.norm(dim=-1)).max()
        lse_error = (lse[seq] - scores.logsumexp(dim=-1)).abs().max()
        print(f"rank {rank}, {len(cache)} tokens: error {error:.1e}, lse error {lse_error:.1e}")
        if not (error < 8e-3 and lse_error < 1e-3):
            raise RuntimeError("the merged result is not that of the whole cache")


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run_rank, (Path(folder, "ranks").as_uri(),), nprocs=RANKS)
