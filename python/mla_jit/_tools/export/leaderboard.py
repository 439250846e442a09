"""Writes a leaderboard submission: submission.py, with a table of kernels and launches."""

import json
import pprint
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from ... import _core
from ..._attention.formats import FORMATS, Format
from ..._attention.values import Options
from ..._runtime.arrays import HOST
from ..._runtime.chips import CHIPS
from ..._runtime.launch import Launch
from ..shapes import Shape
from .calls import LaidOut, Word, cache_arrays, compile_variants, described, lay_out, words_of

TARGETS = tuple(name for name, chip in CHIPS.items() if chip.is_gpu)
KV_FORMATS = ("fp8", "bf16", "mxfp4")

# The leaderboard refuses a larger file, or one that holds this word in any case.
MAX_BYTES = 1_000_000
BANNED_WORD = b"stream"

_TEMPLATE = Path(__file__).with_name("submission.py")
_LINE = 72


def submission(
    target: str,
    format_name: str,
    shapes: Sequence[Shape],
    schedule: Mapping[str, int] | None = None,
    kernel: Path | None = None,
) -> bytes:
    for what, given, allowed in ("target", target, TARGETS), ("format", format_name, KV_FORMATS):
        if given not in allowed:
            raise ValueError(
                f"the {what} is {given}; expected one of {', '.join(allowed)}, or else --bundle"
            )
    kv_format = FORMATS["fp8_fnuz" if (format_name, target) == ("fp8", "gfx942") else format_name]
    options = Options(target=target, schedule=schedule)
    calls = {_key(shape): _lay_out(shape, kv_format, options, kernel) for shape in shapes}
    kernels = compile_variants([launch for call, _ in calls.values() for launch in call.launches])
    table = {
        "target": target,
        "is_cuda": target.startswith("sm_"),
        "format": format_name,
        "dtypes": kv_format.dtypes,
        "width": kv_format.columns,
        "shapes": {
            key: (
                call.arrays["scratch"].shape[0] if "scratch" in call.arrays else 0,
                [
                    (list(kernels).index(launch.variant), launch.programs, _words(launch, other))
                    for launch, other in zip(call.launches, padded.launches, strict=True)
                ],
            )
            for key, (call, padded) in calls.items()
        },
        "kernels": list(map(_describe, kernels.values())),
    }
    code = _TEMPLATE.read_text().rstrip().removesuffix("{}")
    text = f"{code}\\\n{pprint.pformat(table, width=100, compact=True, sort_dicts=False)}\n"
    if len(text) > MAX_BYTES:
        raise ValueError(
            f"the file would have {len(text)} bytes; the leaderboard takes at most {MAX_BYTES}, "
            "so export fewer shapes"
        )
    return _allowed("the file", text.encode())


def _key(shape: Shape) -> tuple[int, ...]:
    if not shape.is_uniform:
        raise ValueError(f"shape {shape.name} has several lengths; the leaderboard's have one")
    return shape.batch, shape.lengths[0], shape.heads, shape.q_len


def _lay_out(
    shape: Shape, kv_format: Format, options: Options, kernel: Path | None
) -> tuple[LaidOut, LaidOut]:
    """A `decode` on the leaderboard's arrays, and one whose rows of block scales are padded."""
    inputs = {
        "q": described("bfloat16", shape.batch * shape.q_len, shape.heads, kv_format.width),
        **cache_arrays(kv_format, sum(shape.lengths), 1),
        "kv_indptr": described("int32", shape.batch + 1),
    }
    options = options._replace(max_kv_len=shape.lengths[0])
    call = lay_out(inputs, options, kernel)
    if not kv_format.scale_columns:
        return call, call
    rows, columns = inputs["kv_scale"].shape
    inputs["kv_scale"] = _core.Array(0, "uint8", (rows, columns), (columns + 1, 1), HOST)
    return call, lay_out(inputs, options, kernel)


def _words(launch: Launch, padded: Launch) -> list[Word]:
    """Those that the padding changes are the scales' stride, which is only known at run time."""
    return [
        word if word == other else ("kv_scale_stride", 0)
        for word, other in zip(words_of(launch), words_of(padded), strict=True)
    ]


def _describe(compiled: _core.Kernel) -> dict[str, object]:
    # Hexadecimal digits cannot spell the banned word by chance.
    code = zlib.compress(_allowed(f"kernel {compiled.name}", compiled.binary), 9).hex()
    return {
        "name": compiled.name,
        "threads": compiled.threads,
        "shared_bytes": compiled.shared_bytes,
        "tensor_maps": json.loads(compiled.tensor_maps_json()),
        "code": [code[at : at + _LINE] for at in range(0, len(code), _LINE)],
    }


def _allowed(name: str, data: bytes) -> bytes:
    if BANNED_WORD in data.lower():
        raise ValueError(f"{name} holds {BANNED_WORD.decode()!r}, which the leaderboard refuses")
    return data
