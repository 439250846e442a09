"""Writes a leaderboard submission: submission.py, with a table of kernels and launches."""

import json
import math
import pprint
import struct
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from ... import _core
from ..._attention.call import Call
from ..._attention.formats import FORMATS, LATENT, MX_BLOCK, MXFP4, WIDTH, Format
from ..._attention.sources import sources_for
from ..._attention.values import VALUES, Options, layer_values
from ..._runtime import cache
from ..._runtime.arrays import HOST
from ..._runtime.cache import Variant
from ..._runtime.chips import CHIPS
from ..._runtime.launch import Launch
from ..._runtime.operands import Operand
from ..shapes import Shape

TARGETS = tuple(name for name, chip in CHIPS.items() if chip.is_gpu)
KV_FORMATS = ("fp8", "bf16", "mxfp4")

# The leaderboard refuses a larger file, or one that holds this word in any case.
MAX_BYTES = 1_000_000
BANNED_WORD = b"stream"

_TEMPLATE = Path(__file__).with_name("submission.py")
_LINE = 72
# The values that are the same in every call.
_NUMBERS = {"value_factor": 1.0, "cap": 0.0}

_Word = int | tuple[str, int]


def submission(
    target: str,
    format_name: str,
    shapes: Sequence[Shape],
    schedule: Mapping[str, int] | None = None,
    kernel: Path | None = None,
) -> bytes:
    kv_format = FORMATS["fp8_fnuz" if (format_name, target) == ("fp8", "gfx942") else format_name]
    options = Options(target=target, schedule=schedule)
    calls = {_key(shape): _lay_out(shape, kv_format, options, kernel) for shape in shapes}
    variants = list(
        dict.fromkeys(launch.variant for _, launches in calls.values() for launch in launches)
    )
    described = {variant: _describe(variant) for variant in cache.compile_all(variants)}
    table = {
        "target": target,
        "is_cuda": target.startswith("sm_"),
        "format": format_name,
        "dtypes": kv_format.dtypes,
        "width": kv_format.width,
        "shapes": {
            key: (size, [(variants.index(one.variant), one.programs, _words(one)) for one in all_])
            for key, (size, all_) in calls.items()
        },
        "kernels": [described[variant] for variant in variants],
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
) -> tuple[int, list[Launch]]:
    """The scratch bytes and the launches of a `decode` on the leaderboard's arrays."""
    tokens, slots = shape.batch * shape.q_len, sum(shape.lengths)
    scale = None
    if kv_format is MXFP4:
        scale = _unread("uint8", slots, WIDTH // MX_BLOCK)
    elif kv_format.name != "bf16":
        scale = _unread("float32", 1)
    q = _unread("bfloat16", tokens, shape.heads, WIDTH)
    kv = _unread(kv_format.dtypes[0], slots, 1, kv_format.width)
    indices = _unread("int32", shape.batch + 1), None, None, None, None
    values = (*layer_values(q, kv, None, scale, None), None, None, *indices, 0.0)
    call = Call(values, options._replace(max_kv_len=shape.lengths[0]), sources_for(kernel))
    out = _unread("bfloat16", tokens, shape.heads, LATENT)
    scratch = _unread("uint8", call.scratch_bytes) if call.scratch_bytes else None
    return call.scratch_bytes, call.launches(out, None, None, scratch)


def _unread(dtype: str, *shape: int) -> _core.Array:
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return _core.Array(0, dtype, shape, strides, HOST)


def _words(launch: Launch) -> list[_Word]:
    words = [_word(argument) for argument in launch.arguments]
    for at, argument in enumerate(launch.arguments):
        # The block scales' strides follow their pointer, and are only known at run time.
        if isinstance(argument, Operand) and VALUES[argument.value] == "kv_scale":
            count = len(argument.strides)
            words[at + 1 : at + 1 + count] = [("kv_scale_stride", 0)] * count
    return words


def _word(argument: Operand | int | None) -> _Word:
    if not isinstance(argument, Operand):
        return argument or 0
    name = VALUES[argument.value]
    if name in _NUMBERS:
        return int.from_bytes(struct.pack("<f", _NUMBERS[name]), "little")
    return name, argument.offset


def _describe(variant: Variant) -> dict[str, object]:
    compiled = cache.kernel(variant)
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
