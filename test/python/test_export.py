"""`mla-jit export`. AMD's files run through the stand-in HIP library.

The sm_90 file runs where PyTorch sees a GPU, which `-k cuda` selects, and refuses host tensors.
"""

import ast
import ctypes
import runpy
import subprocess
import sys
import types

import numpy as np
import pytest
import torch
from attention import assert_close, random_call
from compat_places import GPUS, HOSTS
from hip_stand_in import DEVICES, StandInHip, load_another_hip, own_process

from mla_jit._runtime import cache
from mla_jit._tools.cli import main
from mla_jit._tools.export import leaderboard

FORMATS = ["fp8", "bf16", "mxfp4"]


def export(folder, *options):
    path = folder / "submission.py"
    assert main(["export", "-o", str(path), *options]) == 0
    return path


def leaderboard_data(place, name, batch, length, q_len=1, fnuz=False, scale_columns=24):
    """Returns the call, and the submission's input."""
    kv_format = "fp8_fnuz" if fnuz and name == "fp8" else name
    call = random_call([length] * batch, q_lens=q_len, kv_format=kv_format, sm_scale=0.05)
    kv = place.put(call["kv"][: batch * length])
    if name == "mxfp4":
        scales = np.full((len(call["kv_scale"]), scale_columns), 255, np.uint8)
        scales[:, :18] = call["kv_scale"]
        kv = kv.view(torch.float4_e2m1fn_x2), place.put(scales).view(torch.float8_e8m0fnu)
    elif name == "fp8":
        kv = kv, place.put(call["kv_scale"])
    config = {"batch_size": batch, "kv_seq_len": length, "num_heads": 16, "q_seq_len": q_len}
    qo_indptr = place.put(np.arange(batch + 1, dtype=np.int32) * q_len)
    arrays = place.put(call["q"]), {name: kv}, qo_indptr, place.put(call["kv_indptr"])
    return call, (*arrays, config | {"sm_scale": 0.05})


@pytest.mark.parametrize("target", leaderboard.TARGETS)
def test_the_default_file_meets_the_leaderboards_limits(tmp_path, target):
    path = export(tmp_path, "--target", target.upper())
    text = path.read_text("ascii")
    assert len(text) <= 1_000_000 and "stream" not in text.lower()
    imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import)]
    names = {alias.name for node in imports for alias in node.names}
    assert names - sys.stdlib_module_names == {"torch"} and "mla_jit" not in text
    table = runpy.run_path(str(path))["EXPORT"]
    assert table["format"] == "fp8"
    assert {*table["shapes"]} == {(b, n, 16, 1) for b in (4, 32, 64, 256) for n in (1024, 8192)}


@own_process
def test_amd_files_through_hip(tmp_path):
    load_another_hip(tmp_path, 6)
    hip, place = StandInHip(), HOSTS[0]
    hip.link_from_pytorch()
    load_another_hip(tmp_path, 7)
    # The stand-in's device memory is the host's, for which PyTorch's index is -1.
    torch.cuda.current_device = lambda: -1
    data_ptr = torch.Tensor.data_ptr

    def known_to_hip(tensor):
        hip.library.standInAddMemory(*map(ctypes.c_uint64, (data_ptr(tensor), tensor.nbytes)))
        return data_ptr(tensor)

    for target, name in [*(("gfx950", name) for name in FORMATS), ("gfx942", "fp8")]:
        options = "--target", target, "--format", name, "--shapes", "2x300", "3x40x16x2"
        kernel = runpy.run_path(str(export(tmp_path, *options)))["custom_kernel"]
        for compiled in cache._kernels.values():
            hip.add_kernel(compiled)
        hip.library.hipSetDevice(DEVICES[target][1])
        for *shape, columns in [(2, 300, 1, 24), (2, 300, 1, 18), (3, 40, 2, 24)]:
            call, data = leaderboard_data(place, name, *shape, target == "gfx942", columns)
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(torch.Tensor, "data_ptr", known_to_hip)
                out = kernel(data)
            assert_close(place.get(out), None, call)
    assert {launch.stream for launch in hip.launches} == {0}

    with pytest.raises(ValueError, match="this file has kernels for"):
        kernel(leaderboard_data(place, "fp8", 1, 8, fnuz=True)[1])
    with pytest.raises(ValueError, match="expected contiguous float8_e4m3fnuz"):
        kernel(leaderboard_data(place, "fp8", 2, 300)[1])
    freed = data[0].clone()
    freed.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="q has no data"):
        kernel((freed, *data[1:]))


@pytest.mark.parametrize("place", HOSTS[:1] + GPUS, ids=str)
@pytest.mark.parametrize("name", FORMATS)
def test_the_sm_90_file(tmp_path, monkeypatch, place, name):
    options = "--target", "sm_90", "--format", name, "--shapes", "4x1k", "64x1k", "3x40x16x2"
    kernel = runpy.run_path(str(export(tmp_path, *options)))["custom_kernel"]
    if place.device == "cpu":
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        with pytest.raises(ValueError, match=r"on cpu; expected .* on the current GPU"):
            kernel(leaderboard_data(place, name, 3, 40, 2)[1])
        return
    # The second is large enough for bulk copies.
    for shape in [(4, 1024), (64, 1024), (3, 40, 2), (4, 1024)]:
        call, data = leaderboard_data(place, name, *shape)
        assert_close(place.get(kernel(data)), None, call)


def test_a_launch_encodes_its_tensor_maps_when_they_change():
    # Importing it would hide the function of the same name.
    template = types.ModuleType("template")
    exec(leaderboard._TEMPLATE.read_text(), vars(template))
    recipe = {
        "base": 1,
        "element_bytes": 2,
        "sizes": [512, {"argument": 0}],
        "strides": [1152],
        "box": [64, 32],
        "swizzle_bytes": 128,
    }
    kernel = {"threads": 128, "shared_bytes": 0, "tensor_maps": [recipe]}
    calls = []
    template.EXPORT["kernels"] = [kernel]
    template._load = lambda *_: (None, None)
    template._call = lambda name, _, *values: calls.append((name, values))
    launch = template._Launch(0, 1, [("rows", 0), ("kv", 16)], None)
    for rows, kv in [(7, 1 << 40), (7, 1 << 40), (0, 1 << 40), (9, 4096)]:
        launch.run({"rows": rows, "kv": kv})

    first, second = (values for name, values in calls if name == "cuTensorMapEncodeTiled")
    assert (first[3].value, list(first[4])) == ((1 << 40) + 16, [512, 7])
    place, data_type, rank, base, sizes, strides, box, steps, *modes = second
    assert (data_type, rank, base.value, modes) == (1, 2, 4112, [0, 3, 2, 0])
    assert (sizes[:], strides[0], box[:], steps[:]) == ([512, 9], 1152, [64, 32], [1, 1])
    parameters = calls[-1][1][-2]
    assert parameters[2:] == [place.value] and place.value % 128 == 0


def test_refusals(tmp_path, capsys, monkeypatch):
    def error(*options):
        assert main(["export", "-o", str(tmp_path / "never.py"), *options]) == 1
        assert not (tmp_path / "never.py").exists()
        return capsys.readouterr().err

    assert "has several lengths" in error("--shapes", "ragged")
    assert "the target is cpu; expected one of" in error("--target", "cpu")
    assert "the format is v4; expected one of" in error("--format", "v4")
    assert "--pages is given; expected it only with --bundle" in error("--pages", "64")
    assert "expected them only with --bundle" in error("--sinks")
    assert "there are 8 shapes; expected one" in error("--bundle")
    assert "multiple of 64" in error("--bundle", "--shapes=1x9", "--pages=64", "--slots=100")
    monkeypatch.setattr(leaderboard, "MAX_BYTES", 1000)
    assert "the leaderboard takes at most 1000" in error("--shapes", "4x1k")
    # Every kernel's binary holds its name.
    monkeypatch.setattr(leaderboard, "BANNED_WORD", b"decode")
    assert "kernel decode holds 'decode'" in error("--shapes", "4x1k")


def test_the_package_and_the_command_need_no_pytorch(tmp_path):
    code = (
        "import sys; sys.modules['torch'] = None; "
        "import mla_jit.compat, mla_jit._tools.cli as cli; "
        "sys.exit(cli.main(['export', '--shapes', '4x1k']))"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert "def custom_kernel" in (tmp_path / "submission.py").read_text()
