"""All that the check runs after the probes."""

from dataclasses import replace

from ..._attention.formats import FORMATS, PLAIN_DTYPES
from ..._attention.schedule import REDUCE_TILINGS
from ..._runtime.chips import Chip
from ..geometry import Geometry
from .appends import Append
from .batch import Batch
from .decodes import Choice, Decode
from .families import as_served, batch_of, tilings, tuned_flags
from .trial import Case

_NARROW, _WIDE = 16, 128
_SLOTS = Batch("packed", addressing="slots with holes")
_ADDRESSINGS = {
    "contiguous": Batch(addressing="contiguous"),
    "kv_indices": Batch("fp8", addressing="kv_indices"),
    "slots with holes": _SLOTS,
    "window": Batch(q_len=2, geometry=Geometry(window=300)),
    "sinks": Batch(geometry=Geometry(sinks=True)),
    "second cache": Batch("v41", extra="v41_fp4"),
    "ragged queries": Batch(q_len=2, ragged=True),
    "two KV heads of 320": Batch(heads=32, geometry=Geometry(320, kv_heads=2)),
    # Wide schedules load in other ways.
    "slots with holes, 128 heads": replace(_SLOTS, heads=_WIDE),
    "contiguous with ragged queries, 128 heads": Batch(
        heads=_WIDE, q_len=2, addressing="contiguous", ragged=True
    ),
    "window, sinks and a second cache, 128 heads": Batch(
        "v4", _WIDE, geometry=Geometry(window=128, sinks=True), extra="v4"
    ),
}


def cases_for(chip: Chip) -> list[Case]:
    return [
        *(
            as_served(f"format {name}, {heads} heads", batch_of(name, heads), chip)
            for heads in (_NARROW, _WIDE)
            for name in FORMATS
        ),
        *(as_served(f"addressing {name}", batch, chip) for name, batch in _ADDRESSINGS.items()),
        *map(Append, FORMATS),
        Append("bf16", rotates=True),
        *tilings(chip),
        *tuned_flags(chip),
        *_modes(chip),
    ]


def _modes(chip: Chip) -> list[Decode]:
    def own(name: str, batch: Batch) -> Decode:
        """With the small call's own schedule, which spreads it over the chip."""
        return Decode(f"schedule {name}", (Choice(batch, {}),))

    def served(name: str, batch: Batch, **overrides: int) -> Decode:
        return as_served(f"schedule {name}", batch, chip, **overrides)

    narrow, wide = Batch(), Batch(heads=_WIDE)
    fp8 = Batch("fp8", _WIDE, q_dtype=PLAIN_DTYPES["fp8"])
    return [
        own("balanced", narrow),
        own("deterministic", replace(narrow, deterministic=True)),
        # A multiple of AMD's 8 XCDs, among which a wide call's programs are dealt.
        served("balanced, 128 heads", wide, workers=16),
        served("splits", narrow, splits=5),
        served("fused, 128 heads", wide, fused=True, workers=16),
        served("for an fp16 Q", replace(narrow, q_dtype="float16")),
        served("for an fp8 Q, 128 heads", fp8),
        served("fp8_products", replace(fp8, heads=_NARROW), fp8_products=True),
        served("fp8_products, 128 heads", fp8, fp8_products=True),
        *(
            served(
                f"reduce of {parts}",
                narrow,
                workers=parts,
                parts=parts,
                columns=columns,
                reduce_warps=warps,
            )
            for parts, columns, warps in REDUCE_TILINGS[1:]
        ),
    ]
