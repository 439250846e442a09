"""Times the examples beside the same kernels in Triton, each with the best of the same tiles.

It needs an NVIDIA GPU. Run it from the folder above, as `python -m benchmark.compare`.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from gemm import gemm
from gemm_fp8 import gemm_fp8
from indexer import index_scores, top_k
from prefill import prefill
from rmsnorm import rmsnorm
from triton import cdiv
from triton.runtime.errors import OutOfResources

import mla_jit
from mla_jit._tools.bench.timer import Timer

from . import in_triton

Tiles = dict[str, int]
DEVICE, FP8 = torch.device("cuda"), torch.float8_e4m3fn


class Problem(NamedTuple):
    name: str
    kernel: mla_jit.PythonKernel
    arguments: tuple[Any, ...]
    out: torch.Tensor
    # What Triton must be told, and we read from the arrays.
    sizes: tuple[int, ...]
    grid: Callable[[Tiles], tuple[int, ...]]
    tiles: list[Tiles]


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16) -> torch.Tensor:
    return torch.randn(shape, device=DEVICE).to(dtype)


def tiles(names: str, *choices: tuple[int, ...]) -> list[Tiles]:
    return [dict(zip(names.split(), each, strict=True)) for each in choices]


def grid_of(m: int, n: int) -> Callable[[Tiles], tuple[int, ...]]:
    return lambda tile: (cdiv(m, tile["rows"]), cdiv(n, tile["columns"]))


def problems() -> Iterator[Problem]:
    floats = functools.partial(normal, dtype=torch.float32)
    out = normal(4096, 7168)
    arguments: tuple[Any, ...] = normal(4096, 7168), normal(7168), out, 1e-6
    choices = tiles("columns warps", (8192, 4), (8192, 8), (8192, 16))
    yield Problem("rmsnorm", rmsnorm, arguments, out, (7168,), lambda _: (4096,), choices)

    out = normal(4096, 4096)
    names = "rows columns depth warps stages"
    choices = tiles(names, (128, 256, 64, 8, 3), (128, 256, 64, 8, 4), (128, 128, 64, 4, 3))
    arguments = normal(4096, 4096), normal(4096, 4096), out
    yield Problem("gemm", gemm, arguments, out, (4096,) * 3, grid_of(4096, 4096), choices)

    for m, n, k, choices in (
        (4096, 4096, 7168, [(128, 128, 8, 3), (128, 128, 8, 4), (64, 128, 4, 3), (64, 128, 4, 4)]),
        (64, 7168, 2048, [(64, 32, 4, 6), (64, 64, 4, 4), (64, 64, 4, 8)]),
    ):
        out, own = normal(m, n), tiles("rows columns warps stages", *choices)  # type: ignore[arg-type]
        a, b = normal(m, k, dtype=FP8), normal(n, k, dtype=FP8)
        arguments = a, floats(m, k // 128), b, floats(n // 128, k // 128), out
        yield Problem(f"gemm_fp8 {m}", gemm_fp8, arguments, out, (m, n, k), grid_of(m, n), own)

    out = normal(2, 4096, 16, 128)
    arguments = normal(2, 4096, 16, 192), normal(2, 4096, 16, 192), normal(2, 4096, 16, 128), out
    choices = tiles("rows tile warps stages", (128, 64, 8, 3), (128, 128, 8, 2), (64, 64, 4, 2))
    yield Problem(
        "prefill",
        prefill,
        arguments,
        out,
        (4096, 16),
        lambda t: (16, 2, 4096 // t["rows"]),
        choices,
    )

    out, lengths = floats(64, 16384), torch.full((64,), 16384, dtype=torch.int32, device=DEVICE)
    table = torch.randperm(16384, dtype=torch.int32, device=DEVICE).view(64, -1)
    keys = normal(16384, 64, 128, dtype=FP8), floats(16384, 64)
    arguments = normal(64, 64, 128, dtype=FP8), floats(64, 64), *keys, table, lengths, out
    choices = tiles("share warps stages", (512, 4, 3), (1024, 4, 2), (1024, 4, 4), (2048, 4, 4))
    yield Problem(
        "indexer",
        index_scores,
        arguments,
        out,
        (16384,),
        lambda t: (16384 // t["share"], 64),
        choices,
    )

    out = torch.zeros(64, 2048, dtype=torch.int32, device=DEVICE)
    choices = tiles("tokens warps", (16384, 8), (16384, 16), (16384, 32))
    arguments = floats(64, 16384), lengths, out
    yield Problem("top_k", top_k, arguments, out, (16384, 2048), lambda _: (64,), choices)


def contenders(problem: Problem) -> Iterator[tuple[str, Tiles, Callable[[], None]]]:
    theirs = getattr(in_triton, problem.kernel.__name__)  # type: ignore[attr-defined]
    for tile in problem.tiles:
        grid, arguments = problem.grid(tile), problem.arguments
        renamed = {f"num_{k}" if k in ("warps", "stages") else k: v for k, v in tile.items()}
        yield "Triton", tile, functools.partial(theirs[grid], *arguments, *problem.sizes, **renamed)
        # Triton decides on these by itself.
        flags = ("bulk", "warp_specialize") if "stages" in tile else ()
        for count in range(len(flags) + 1):
            own = tile | dict.fromkeys(flags[:count], True)
            yield "mla-jit", own, functools.partial(problem.kernel.launch, grid, *arguments, **own)


def fits(launch: Callable[[], None]) -> bool:
    try:
        launch()
    except (mla_jit.CompileError, OutOfResources):
        return False
    return True


def main() -> None:
    for problem in problems():
        everyone = list(contenders(problem))
        with ThreadPoolExecutor() as threads:
            running = list(
                itertools.compress(everyone, threads.map(fits, [c[2] for c in everyone]))
            )
        timers, results = [], []
        for _, _, launch in running:
            problem.out.zero_()
            timers.append(Timer([launch], DEVICE))
            results.append(problem.out.float().clone())
        for timer in timers * 3:
            timer.sample(3)
        worst = max(float((each - results[0]).norm() / results[0].norm()) for each in results)
        print(f"{problem.name}: results differ by at most {worst:.1e}")
        ranked = sorted(zip(timers, running, strict=True), key=lambda pair: pair[0].microseconds)
        for timer, (name, tile, _) in ranked:
            print(f"{timer.microseconds:10.1f} us  {name:8} {tile}")


if __name__ == "__main__":
    main()
