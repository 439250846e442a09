"""Bundles, from `mla-jit export --bundle` through the C API."""

import ctypes
import json
from ctypes import POINTER, byref, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p

import numpy as np
import pytest
import torch
from attention import assert_close, random_call

import mla_jit
from mla_jit import _core
from mla_jit._tools.cli import main
from mla_jit._tools.export.bundle import signed

INPUT, OUTPUT, SCRATCH, NUMBER = range(4)

# A lookup in the module goes on in libmla, which it links.
mla = ctypes.CDLL(_core.__file__)


class Device(ctypes.Structure):
    _fields_ = (("kind", c_int), ("index", c_int))


class Argument(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("role", c_int),
        ("dtype", c_char_p),
        ("shape", POINTER(c_int64)),
        ("rank", c_size_t),
        ("size", c_size_t),
        ("alignment", c_size_t),
        ("number", c_float),
    )


class Binding(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("data", c_void_p),
        ("size", c_size_t),
        ("number", c_float),
    )


mla.mlaBundleLoad.restype = mla.mlaBundleRun.restype = c_void_p
mla.mlaBundleArguments.restype = POINTER(Argument)
mla.mlaStringData.restype = c_char_p


class MlaError(Exception):
    pass


def check(error):
    if error:
        message = mla.mlaStringData(c_void_p(error)).decode()
        mla.mlaStringFree(c_void_p(error))
        raise MlaError(message)


class Bundle:
    def __init__(self, text, on_gpu=False):
        self.handle, count = c_void_p(), c_size_t()
        check(mla.mlaBundleLoad(text, c_size_t(len(text)), Device(on_gpu, 0), byref(self.handle)))
        first = mla.mlaBundleArguments(self.handle, byref(count))
        self.arguments = {each.name.decode(): each for each in first[: count.value]}

    def __del__(self):
        mla.mlaBundleFree(self.handle)

    def blanks(self):
        """Results and scratch, filled with NaN."""
        return {
            name: np.full(each.size, 0xFF, np.uint8)
            .view(each.dtype.decode())
            .reshape(each.shape[: each.rank])
            for name, each in self.arguments.items()
            if each.role in (OUTPUT, SCRATCH)
        }

    def run(self, values, *more, stream=None):
        bindings = [*map(binding, values, values.values()), *more]
        array = (Binding * len(bindings))(*bindings)
        check(mla.mlaBundleRun(self.handle, array, c_size_t(len(array)), c_void_p(stream)))


def binding(name, value):
    if isinstance(value, float):
        return Binding(name.encode(), number=value)
    array = _core.describe(value)
    return Binding(name.encode(), array.dtype.encode(), array.pointer, value.nbytes)


def export(folder, *options):
    path = folder / "decode.json"
    assert main(["export", "--bundle", "-o", str(path), *options]) == 0
    return path.read_bytes()


def run(place, folder, inputs, *options):
    """Returns the results. On a GPU, it launches on a stream of its own."""
    on_gpu = place.name == "cuda"
    target = place.target or _core.query_device(("cuda" if on_gpu else "cpu", 0))[0]
    bundle = Bundle(export(folder, "--target", target, *options), on_gpu)
    values = place.put(inputs | bundle.blanks())
    if on_gpu:
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        bundle.run(values, stream=stream.cuda_stream)
        stream.synchronize()
    else:
        bundle.run(values)
    return place.get(values["out"]), place.get(values["lse"])


@pytest.mark.parametrize(
    ("kv_format", "page_size", "q_len"), [("bf16", 16, 1), ("fp8", 0, 2), ("mxfp4", 64, 1)]
)
def test_a_bundle_decodes(place, tmp_path, kv_format, page_size, q_len):
    call = random_call(
        [200, 3, 70],
        q_lens=q_len,
        kv_format=kv_format,
        page_size=page_size or 1,
        addressing="table" if page_size else "contiguous",
        sm_scale=0.05,
    )
    length = call["block_table"].shape[1] * page_size if page_size else 100
    options = [f"--format={kv_format}", f"--shapes=3x{length}x16x{q_len}", "--lse"]
    options += [f"--pages={page_size or 'contiguous'}", f"--slots={call['kv'][..., 0].size}"]
    inputs = {name: value for name, value in call.items() if value is not None}
    assert_close(*run(place, tmp_path, inputs, *options), call)


@pytest.mark.parametrize(("kv_format", "width"), [("fp16", 320), ("v4", 512)])
def test_a_bundle_takes_a_models_geometry(place, tmp_path, kv_format, width):
    rng = np.random.default_rng(0)
    q, values = (rng.standard_normal((*shape, width)) for shape in [(2, 4), (10, 16, 2)])
    inputs = {
        "q": q.astype("float16" if kv_format == "fp16" else "bfloat16"),
        "kv": mla_jit.quantize.cache(values.astype(np.float32), kv_format)[0].copy(),
        "block_table": rng.permutation(10).astype(np.int32).reshape(2, 5),
        "kv_lens": np.array([20, 79], np.int32),
        "sinks": np.arange(4, dtype=np.float32),
    }
    options = f"--format={kv_format} --width={width} --shapes=2x80x4 --pages=16 --kv-heads=2"
    options += " --v-width=192 --sliding-window=50 --sinks --lse"
    out, lse = run(place, tmp_path, inputs, *options.split())
    same = {"kv_format": kv_format, "v_width": 192, "window": 50, "return_lse": True}
    expected = mla_jit.decode(**inputs, **same, target="cpu")
    np.testing.assert_allclose(out.astype(float), expected[0].astype(float), atol=2e-2)
    np.testing.assert_allclose(lse, expected[1], atol=1e-3)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    options = "--target=cpu", "--format=bf16", "--shapes=2x64"
    return export(tmp_path_factory.mktemp("bundle"), *options)


def test_arguments_are_described(text):
    bundle = Bundle(text)
    arguments = bundle.arguments
    q, indptr, out = (arguments[name] for name in ("q", "kv_indptr", "out"))
    assert (q.role, q.dtype, q.shape[: q.rank]) == (INPUT, b"bfloat16", [2, 16, 576])
    assert (indptr.size, indptr.alignment, out.role, out.alignment) == (12, 4, OUTPUT, 16)
    assert (arguments["sm_scale"].role, arguments["sm_scale"].dtype) == (NUMBER, None)
    assert arguments["sm_scale"].number == pytest.approx(1 / 24)


def test_wrong_bindings_are_named(text):
    bundle, spare = Bundle(text), np.zeros(1 << 17, "bfloat16")
    q, kv = np.zeros((2, 16, 576), "bfloat16"), np.zeros((128, 576), "bfloat16")
    good = {"q": q, "kv": kv, "kv_indptr": np.array([0, 1, 2], np.int32), **bundle.blanks()}
    without_q = {name: value for name, value in good.items() if name != "q"}
    for values, more, message in [
        (without_q, (), "q is not bound; expected 36864 bytes of bfloat16"),
        (without_q, (Binding(b"q", b"bfloat16", None, q.nbytes),), "q is NULL"),
        (good, (binding("kv", kv),), "kv is bound twice"),
        (good, (Binding(),), "no argument ''"),
        (good | {"query": q}, (), "no argument 'query', only q, kv, kv_indptr, out"),
        (good | {"q": q.view("float16")}, (), "q has dtype float16; expected bfloat16"),
        (good | {"q": 1.0}, (), "q has dtype NULL; expected bfloat16"),
        (good | {"q": q[:1]}, (), r"q has 18432 bytes; expected 36864, .* \(2, 16, 576\)"),
        (good | {"kv": spare[1:]}, (), "kv starts at address 0x.*2; expected a multiple of 16"),
        (good | {"out": kv[5:]}, (), "out overlaps kv"),
        (good | {"sm_scale": q}, (), "sm_scale is bound to an array; expected a number"),
        (good | {"sm_scale": np.nan}, (), "sm_scale is not finite"),
    ]:
        with pytest.raises(MlaError, match=message):
            bundle.run(values, *more)
    assert np.isnan(good["out"]).all()
    bundle.run(good | {"kv": spare})
    assert not good["out"].any()


def test_damage_is_noticed(text):
    rng = np.random.default_rng(0)
    for size in [0, 5, len(text) - 2, len(text) - 30, *rng.integers(len(text), size=50)]:
        with pytest.raises(MlaError, match=r"cut short|not a bundle"):
            Bundle(text[:size])
    for at in rng.integers(20, len(text) - 20, size=50):
        with pytest.raises(MlaError, match=r"wrong checksum|no checksum"):
            Bundle(text[:at] + bytes([text[at] ^ 1]) + text[at + 1 :])
    with pytest.raises(MlaError, match="this is not a bundle"):
        Bundle(b"module {}")


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["mla_bundle"], 2, "has version 2; this library reads version 1"),
        (["target"], "gfx1", "unknown target 'gfx1'"),
        (["sources"], {}, "has no source 'decode.mlir'"),
        (["sources", "decode.mlir"], "mla", "decode.mlir:1:1: error"),
        (["launches"], nested(300), "nested more than 256 deep"),
        (["arguments", 0, "role"], "in", r"expected input, .* at bundle.arguments\[0\].role"),
        (["arguments", 0, "alignment"], 0, r"power of two at bundle.arguments\[0\].alignment"),
        (["arguments", 0, "name"], "kv", "two arguments called kv"),
        (["arguments", 0, "name"], "query", "no argument 'q'"),
        (["kernels", 0, "signature"], {}, "takes other words than when the bundle was written"),
        (["launches", 0, "kernel"], 9, "launch 0 is of kernel 9"),
        (["launches", 0, "programs"], -1, r"bundle.launches\[0\].programs"),
        (["launches", 0, "words"], [], "launch 0 has 0 words"),
        (["launches", 0, "words", 0], {"argument": "q", "offset": 1 << 30}, "cannot take q at"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_field_is_named(text, path, value, message):
    holder = content = json.loads(text)
    del content["sha256"]
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    with pytest.raises(MlaError, match=message):
        Bundle(signed(content))
