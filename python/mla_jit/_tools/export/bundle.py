"""Writes a bundle: one decode call as JSON, for mlaBundleLoad. docs/c-api.md has the format."""

import hashlib
import json
import math
from pathlib import Path

from ... import _core
from ..._attention.arithmetic import ceil_div
from ..._attention.formats import Format
from ..._attention.values import Options
from ..._runtime.binding import signature_of
from ..._runtime.cache import Variant
from ..geometry import Geometry
from ..shapes import Shape
from .calls import Word, cache_arrays, compile_variants, described, lay_out, words_of

VERSION = 1

_ROLES = {"out": "output", "lse": "output", "starts": "scratch", "scratch": "scratch"}
# With scales that are arrays, nothing else is folded into the factor.
_NAMES = {"score_factor": "sm_scale"}


def inputs_for(
    shape: Shape,
    form: Format,
    geometry: Geometry,
    *,
    page_size: int = 0,
    slots: int | None = None,
    lse: bool = False,
) -> dict[str, _core.Array]:
    """A page size of 0 is a contiguous cache. By default the cache just holds the sequences."""
    size = page_size or 1
    counts = [ceil_div(length, size) for length in shape.lengths]
    if slots is not None and (slots < 1 or slots % size):
        raise ValueError(f"the cache has {slots} slots; expected a positive multiple of {size}")
    pages = sum(counts) if slots is None else slots // size
    rows = shape.batch * shape.q_len, shape.heads
    q_dtype = "float16" if form.dtypes[0] == "float16" else "bfloat16"
    arrays = {"q": described(q_dtype, *rows, form.width)}
    arrays |= cache_arrays(form, pages, size, geometry.kv_heads)
    if page_size:
        arrays["block_table"] = described("int32", shape.batch, max(counts))
        arrays["kv_lens"] = described("int32", shape.batch)
    else:
        arrays["kv_indptr"] = described("int32", shape.batch + 1)
    if geometry.sinks:
        arrays["sinks"] = described("float32", shape.heads)
    if lse:
        arrays["lse"] = described("float32", *rows)
    return arrays


def bundle(inputs: dict[str, _core.Array], options: Options, kernel: Path | None = None) -> bytes:
    arrays, alignments, launches = lay_out(inputs, options, kernel)
    kernels = compile_variants(launches)
    arguments = [_argument(name, array, alignments[name]) for name, array in arrays.items()]
    sm_scale = {"name": "sm_scale", "role": "number", "number": inputs["q"].shape[-1] ** -0.5}
    return signed(
        {
            "mla_bundle": VERSION,
            "target": launches[0].variant.target,
            "arguments": [*arguments, sm_scale],
            "launches": [
                {
                    "kernel": list(kernels).index(launch.variant),
                    "programs": launch.programs,
                    "words": list(map(_word, words_of(launch))),
                }
                for launch in launches
            ],
            "kernels": list(map(_kernel, kernels, kernels.values())),
            "sources": {variant.source.path.name: _linked(variant) for variant in kernels},
        }
    )


def signed(fields: dict[str, object]) -> bytes:
    """The JSON, with one more field that is the hash of all the bytes before it."""
    start = json.dumps(fields).removesuffix("}").encode() + b", "
    return start + f'"sha256": "{hashlib.sha256(start).hexdigest()}"}}\n'.encode()


def _argument(name: str, array: _core.Array, alignment: int) -> dict[str, object]:
    return {
        "name": name,
        "role": _ROLES.get(name, "input"),
        "dtype": array.dtype,
        "shape": array.shape,
        "size": math.prod(array.shape) * array.itemsize,
        "alignment": alignment,
    }


def _word(word: Word) -> object:
    if isinstance(word, int):
        return word
    name, offset = word
    return {"argument": _NAMES.get(name, name), "offset": offset}


def _kernel(variant: Variant, compiled: _core.Kernel) -> dict[str, object]:
    return {
        "source": variant.source.path.name,
        "entry": variant.entry,
        "params": [f"{name}={value}" for name, value in variant.params],
        "signature": signature_of(compiled),
    }


def _linked(variant: Variant) -> str:
    source = variant.source
    return _core.ir_after(
        "mla-link-imports",
        source.text,
        variant.target,
        variant.entry,
        dict(variant.params),
        str(source.path),
    )
