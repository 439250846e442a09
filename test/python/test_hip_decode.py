"""`mla_jit.decode` on ROCm devices, through the stand-in HIP library."""

import numpy as np
import pytest
from attention import assert_close, blank_results, random_call
from hip_stand_in import DEVICES, StandInHip, own_process

import mla_jit
from mla_jit._runtime import cache


@own_process
def test_decode_and_plan_launch_through_hip():
    hip, compiled = StandInHip(), cache.kernel

    def known_to_hip(variant):
        hip.add_kernel(compiled(variant))
        return compiled(variant)

    cache.kernel = known_to_hip
    call = random_call([300, 0, 70], addressing="table", page_size=64)
    for target, device in DEVICES.items():

        def move(arrays, device=device):
            return {
                name: hip.on_device(value, device) if isinstance(value, np.ndarray) else value
                for name, value in arrays.items()
            }

        arrays, results = move(call), blank_results(call["q"])
        mla_jit.decode(**arrays, **move(results))
        assert_close(results["out"], results["lse"], call)

        results = blank_results(call["q"])
        mla_jit.plan(**arrays).run(arrays["q"], arrays["kv"], **move(results))
        assert_close(results["out"], results["lse"], call)

        seen = [(launch.kernel, launch.device, launch.stream) for launch in hip.launches]
        assert seen == [(name, device[1], 0) for name in ("plan", "decode", "reduce")] * 2
        hip.launches.clear()
        with pytest.raises(ValueError, match="out is None; GPU arrays that are not PyTorch's need"):
            mla_jit.decode(**arrays)
        with pytest.raises(ValueError, match=f"target is 'sm_90'; expected '{target}'"):
            mla_jit.decode(**arrays, target="sm_90")
