"""A user's program, written against release 0.1.0. It writes into the current folder."""

import json
import runpy
import sys
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import torch

import mla_jit
import mla_jit.compat.aiter
import mla_jit.ops
from mla_jit import CompileError, Kernel, Plan, quantize
from mla_jit.compat import flash_mla, flashinfer

HERE = Path(__file__).parent
rng = np.random.default_rng(0)
q = rng.standard_normal((2, 16, 576)).astype("bfloat16")
kv = rng.standard_normal((256, 576)).astype("bfloat16")
pages = kv.reshape(4, 64, 576)


def ints(*values):
    return np.array(values, np.int32)


def attention(lengths=(100, 128), scale=1 / 24, cap=None):
    """The sequences start at rows 0 and 128."""
    results = []
    for query, first, length in zip(q.astype(float), (0, 128), lengths):
        rows = kv[first : first + length].astype(float)
        scores = query @ rows.T * scale
        weights = np.exp(cap * np.tanh(scores / cap) if cap else scores)
        results.append(weights @ rows[:, :512] / weights.sum(1, keepdims=True))
    return np.array(results)


def check(out, expected=attention(), bound=0.01):
    out = out.double().numpy() if isinstance(out, torch.Tensor) else out.astype(float)
    assert np.linalg.norm(out - expected) < bound * np.linalg.norm(expected)


def decode_and_merge():
    out, lse = np.empty((2, 16, 512), "bfloat16"), np.empty((2, 16), np.float32)
    results = mla_jit.decode(
        q, pages, kv_indptr=ints(0, 2, 4), kv_indices=ints(0, 1, 2, 3), block_table=None,
        kv_lens=ints(100, 128), qo_indptr=ints(0, 1, 2), max_q_len=1, max_kv_len=128, q_scale=None,
        kv_scale=None, sm_scale=0.05, causal=False, logit_cap=2.0, out=out, return_lse=True,
        indices_are_slots=False, splits=2, deterministic=False, target="cpu", lse=lse,
        validate=True, schedule={"tile": 16}, kernel=None,
    )
    assert results[0] is out and results[1] is lse
    check(out, attention(scale=0.05, cap=2.0))

    def pair(array):
        return array[..., :512], array[..., 512:]

    slots = np.arange(256, dtype=np.int32).reshape(2, 128)
    slots[0, 100:] = -1
    halves = [
        mla_jit.decode(
            pair(q), pair(pages), block_table=half.copy(), indices_are_slots=True,
            deterministic=True, return_lse=True,
        )
        for half in (slots[:, :64], slots[:, 64:])
    ]
    outs, lses = map(np.stack, zip(*halves))
    check(mla_jit.merge(outs, lses, out=out, lse=lse, target="cpu")[0])


def formats():
    table = {"block_table": ints([0, 1], [2, 3]), "kv_lens": ints(100, 128)}
    q8, q_scale = quantize.fp8(q)
    kv8, kv_scale = quantize.fp8(pages, encoding="e4m3fnuz", scale=0.05)
    check(mla_jit.decode(q8, kv8, q_scale=q_scale, kv_scale=kv_scale, **table), bound=0.1)
    codes, scales = quantize.mxfp4(pages)
    check(mla_jit.decode(q, codes, kv_scale=scales, **table), bound=0.3)
    check(mla_jit.decode(q, quantize.packed_fp8(pages), **table), bound=0.1)


def serving():
    table = {"block_table": ints([0, 1], [2, 3]), "kv_lens": ints(99, 127)}
    assert mla_jit.warmup(q, pages, max_batch=2, max_kv_len=128, progress=False, **table) >= 1
    plan = mla_jit.plan(q, pages, max_kv_len=128, **table)
    assert isinstance(plan, Plan) and plan.scratch_bytes >= 0
    check(plan.run(q, pages), attention((99, 127)))
    table["kv_lens"] += 1
    plan.update()
    out, _ = plan.run(
        q, pages, q_scale=None, kv_scale=None, sm_scale=0.05, out=None, lse=None, return_lse=True
    )
    check(out, attention(scale=0.05))
    check(mla_jit.decode(q, pages, schedule=plan.schedule, **table))
    check(mla_jit.decode(q, pages, kernel=mla_jit.copy_kernels("copied"), **table))


def own_kernel():
    path = HERE / "own_kernels" / "scale.mlir"
    kernel = mla_jit.compile(path, target="gfx950", entry="scale", size=256, type="f16")
    assert isinstance(kernel, Kernel) and (kernel.name, kernel.target) == ("scale", "gfx950")
    assert kernel.binary[:4] == b"\x7fELF"
    assert "@scale" in kernel.llvm_ir() and "s_endpgm" in kernel.assembly()
    x = np.ones(1000, np.float16)
    kernel.launch((4, 1, 1), x, x.size, 2.5, stream=None)
    assert (x == 2.5).all()
    try:
        mla_jit.compile(path, target="cpu", size=3)
    except CompileError as error:
        assert isinstance(error, ValueError)
    else:
        raise AssertionError("a tile of 3 was compiled")


def other_libraries():
    def tensor(*values):
        return torch.from_numpy(ints(*values))

    tq, cache = (torch.from_numpy(array.astype(np.float32)).bfloat16() for array in (q, pages))
    table, lengths = tensor([0, 1], [2, 3]), tensor(100, 128)
    mla_jit.compat.set_target("cpu")
    check(mla_jit.ops.decode(tq, cache, block_table=table, kv_lens=lengths))
    check(torch.ops.mla_jit.decode([tq], [cache], block_table=table, kv_lens=lengths)[0])

    out, _ = flash_mla.flash_mla_with_kvcache(
        tq[:, None], cache[:, :, None], table, lengths, 512, *flash_mla.get_mla_metadata()
    )
    check(out[:, 0])

    wrapper = flashinfer.BatchMLAPagedAttentionWrapper(torch.empty(1))
    wrapper.plan(
        tensor(0, 1, 2), tensor(0, 2, 4), table.ravel(), lengths, 16, 512, 64, 64, True, 1 / 24,
        torch.bfloat16, torch.bfloat16,
    )
    check(wrapper.run(tq[..., :512], tq[..., 512:], cache[..., :512], cache[..., 512:]))

    mla_jit.compat.aiter.install()
    import aiter

    out = torch.empty(2, 16, 512, dtype=torch.bfloat16)
    aiter.mla.mla_decode_fwd(
        tq, cache.view(256, 1, 1, 576), out, tensor(0, 1, 2), tensor(0, 100, 228),
        tensor(*range(100), *range(128, 256)), tensor(1, 1), 1,
    )
    check(out)


def command(line):
    """What `python -m mla_jit` prints, without the cost of another process."""
    sys.argv = ["mla-jit", *line.split()]
    with redirect_stdout(StringIO()) as output:
        try:
            runpy.run_module("mla_jit", run_name="__main__")
        except SystemExit as stop:
            assert not stop.code, line
    return output.getvalue()


def commands():
    inspect = "inspect --target gfx950 --shape 4x1k --format fp8 --q-dtype bfloat16 --pages 64"
    inspect += " --block-table --capped --deterministic --schedule tile=32"
    inspect += " --kernel copied/decode.mlir"
    (report,) = json.loads(command(f"{inspect} --stage decode --json"))
    assert report["schedule"]["tile"] == 32 and report["resources"]["vgprs"] > 0
    assert "v_mfma" in command(f"{inspect} --opcodes")
    for what, text in {"asm": "s_endpgm", "loop": "v_mfma", "llvm": "define"}.items():
        assert text in command(f"{inspect} --show {what}")
    assert "mla-specialize" in command(f"{inspect} --show passes")
    assert "mla.dot" in command(f"{inspect} --ir mla-specialize")
    assert command(f"{inspect} --show layouts") and command(f"{inspect} --layout 1 --window 4x4")
    assert ".entry" in command("inspect --target sm_90 --stage reduce --show asm")

    command(
        "export -o one.py --target gfx950 --format fp8 --shapes 4x1k --schedule tile=32"
        " --kernel copied/decode.mlir"
    )
    command("export --output two.py --target sm_90 --format bf16 --shapes 4x1k")
    assert all("def custom_kernel" in Path(name).read_text() for name in ("one.py", "two.py"))

    command(
        "tune --shapes 4x8k --formats bf16 --pages 64 --q-dtype bfloat16 --budget 0.01"
        " --file tuned.json --device cpu --json search.json"
    )
    assert json.loads(Path("tuned.json").read_text())["entries"][0]["page_size"] == 64
    assert json.loads(Path("search.json").read_text())["rows"][0]["default_us"] > 0

    Path("peer.py").write_text("def custom_kernel_mxfp4(data): ...")
    command(
        "bench --shapes 4x8k --formats fp8 --pages contiguous --schedule tile=64 --peer peer.py"
        " --device cpu --no-floor --no-jit --json run.json"
    )
    (row,) = json.loads(Path("run.json").read_text())["tables"][0]["rows"]
    assert all(row["results"][name]["us"] > 0 for name in ("mla-jit", "tile=64"))


for part in (decode_and_merge, formats, serving, own_kernel, other_libraries, commands):
    part()
print("All of it works.")
