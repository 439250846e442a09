"""`decode`, `plan` and the PyTorch operator each spell out their options, and must agree."""

import inspect

import torch

import mla_jit
import mla_jit.ops
from mla_jit._attention.values import _EXTRA_KEYS

DECODE = inspect.signature(mla_jit.decode).parameters


def test_plan_takes_decodes_inputs():
    results = {"out", "lse", "return_lse"}
    expected = {name: value for name, value in DECODE.items() if name not in results}
    assert dict(inspect.signature(mla_jit.plan).parameters) == expected


def test_the_operator_has_decodes_defaults():
    arguments = torch.ops.mla_jit.decode.default._schema.arguments
    found = {one.name: one.default_value for one in arguments if not one.name.endswith("_number")}
    absent = {"out", "lse", "return_lse", "validate", "schedule", "kernel", "extra"}
    expected = {name: value.default for name, value in DECODE.items() if name not in absent}
    expected |= {"q": None, "kv": None, "extra_kv_rope": None}
    assert found == expected | {f"extra_{name}": expected[name] for name in _EXTRA_KEYS}
