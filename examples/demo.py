"""Decodes a batch on the best device present, and prints its error and time."""

import time

import torch

import mla_jit

HEADS, PAGE_SIZE = 16, 64

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
torch.manual_seed(0)

# 32 sequences of up to 2048 tokens, in pages scattered over one pool.
batch, max_pages = 32, 32
q = torch.randn(batch, HEADS, 576, device=device).bfloat16()
kv = torch.randn(batch * max_pages, PAGE_SIZE, 576, device=device).bfloat16()
block_table = torch.randperm(batch * max_pages, device=device).int().view(batch, max_pages)
kv_lens = torch.randint(1, max_pages * PAGE_SIZE + 1, (batch,), device=device).int()


def timed(calls: int) -> tuple[torch.Tensor, float]:
    start = time.perf_counter()
    for _ in range(calls):
        out = mla_jit.decode(q, kv, block_table=block_table, kv_lens=kv_lens)
    if device.type == "cuda":
        torch.cuda.synchronize()
    return out, (time.perf_counter() - start) / calls


out, first = timed(1)
out, warm = timed(50)

errors = []
for seq, length in enumerate(kv_lens.tolist()):
    rows = kv[block_table[seq]].flatten(0, 1)[:length].double()
    expected = (q[seq].double() @ rows.T / 576**0.5).softmax(dim=-1) @ rows[:, :512]
    errors.append((out[seq] - expected).norm(dim=-1) / expected.norm(dim=-1))
error = torch.cat(errors).max().item()

name = torch.cuda.get_device_name() if device.type == "cuda" else "the CPU"
print(f"Decoded {batch} sequences, {kv_lens.sum().item()} cached tokens, on {name}")
print(f"error against float64: {error:.1e}")
print(f"time: {warm * 1e6:.0f} us a call; the first call took {first:.2f} s")
if not error < 8e-3:
    raise SystemExit("the error is over the bound of 8e-3")
