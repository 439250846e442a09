"""What a Python kernel cannot do gets an error that points at its line."""

import importlib.util
import re
import textwrap

import numpy as np
import pytest

import mla_jit
import mla_jit.language as ml

PREAMBLE = """import math
import numpy as np
import mla_jit.language as ml
TABLE, SIZES = np.zeros(4), [1, 2]
def forever(x):
    return forever(x)
def kernel(x, n):
    t = x[:16, :16]
"""


@pytest.fixture
def launch(tmp_path):
    def launch(body):
        file = tmp_path / "own.py"
        file.write_text(PREAMBLE + textwrap.indent(body, "    ") + "\n")
        spec = importlib.util.spec_from_file_location("own", file)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        mla_jit.kernel(module.kernel).launch(1, np.zeros((16, 16), np.float32), 3)

    return launch


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("while n: pass", "cannot use Python's While"),
        ("for i in range(n): break", "cannot use Python's Break"),
        ("for i in range(n): return", "cannot return from inside a loop"),
        ("for i in t: pass", "loops over float32 of shape (16, 16)"),
        ("for i in range(0, n, 0): pass", "the step of this range is 0"),
        ("for i in range(x[0, 0]): pass", "expected integers"),
        ("for i in range(n): y = i\nx[0, 0] = y", "y must have a value before the loop"),
        ("for i in range(n): pass\nx[0, 0] = i", "i is the counter of a loop that has ended"),
        (
            "s = 0\nfor i in range(n): s = s + t",
            "s may be int32 of shape () or float32 of shape (16",
        ),
        ("if n: y = 1\nx[0, 0] = y", "y has not been given a value yet"),
        ("if t > 0: pass", "for a tile, use where"),
        ("if x: pass", "x is an array"),
        ("y = x if n else None", "the result may be"),
        ("with x: pass", "cannot use Python's With"),
        ("y = [i for i in range(3)]", "cannot use Python's ListComp"),
        ("y = lambda: 0", "define helpers outside"),
        ("global SIZES", "cannot use Python's Global"),
        ("print(n)", "cannot call print"),
        ("np.exp(t)", "cannot call np.exp"),
        ("np.stack((t, t))", "cannot call np.stack"),
        ("math.exp(n)", "this needs a constant"),
        ("max(t, 0)", "use maximum"),
        ("forever(n)", "calls are nested over 32 deep"),
        ("y = TABLE", "TABLE is a ndarray, which can change"),
        ("y = SIZES", "make a list a tuple"),
        ("y = missing", "missing is not defined"),
        ("y = t._value", "_value is private"),
        ("y = 1 // 0", "by zero"),
        ("y = n * 2**70", "does not fit in int64"),
        ("y = t + x", "got a Array"),
        ("y = t + x[:4, :4]", "the shapes (16, 16) and (4, 4) cannot be broadcast"),
        ("y = t // 2", "floordiv does not take float32"),
        ("y = (t > 0) + (t > 1)", "add does not take bool"),
        ("y = t ** t", "** needs a constant"),
        ("y = t @ x[:8, :8]", "cannot be multiplied"),
        ("y = t[None]", "at most two axes"),
        ("y = t[3:7]", "a half, a quarter"),
        ("y = t[::2]", "expected some entries in a row"),
        ("y = t.astype(np.float64)", "the type is float64"),
        ("y = t.sum(2)", "axis is 2"),
        ("t[0] = 1", "only an array can be assigned to"),
        ("y = x[-1]", "count from the end"),
        ("y = x[0, :n]", "the length of this range is not a constant"),
        ("y = x[0, ::2]", "cannot have a step"),
        ("y = x[0, 0, 0]", "3 indices"),
        ("y = x[:4, ml.arange(4)]", "only a last slice"),
        ("y = x[t > 0]", "indices that are tiles have one axis"),
        ("x[0] = t", "cannot be broadcast to (16,)"),
        ("y = ml.zeros(n)", "this needs a constant"),
        ("assert n > 0", "assert takes constants"),
        ("assert 1 > 2", "`1 > 2` is false"),
        # These come from the compiler's passes.
        ("x[0, :12] = x[1, :12]", "a tile's first size is a power of two"),
        ("x[0, 0] = n // 0", "divides by zero"),
    ],
)
def test_unsupported_python(launch, body, message):
    with pytest.raises(mla_jit.CompileError, match=re.escape(message)) as caught:
        launch(body)
    line = PREAMBLE.count("\n") + 1 + body.count("\n")
    assert f"own.py:{line}:" in str(caught.value)
    assert body.splitlines()[-1] in str(caught.value)


def test_a_kernel_returns_nothing(launch):
    with pytest.raises(mla_jit.CompileError, match=r"own\.py:7:1: error: a kernel returns nothing"):
        launch("return t")


def test_a_function_needs_its_source():
    names = {}
    exec("def unwritten(x): pass", names)
    with pytest.raises(mla_jit.CompileError, match="`def unwritten` is not here"):
        mla_jit.kernel(names["unwritten"]).launch(1, 0)


def test_the_language_is_only_for_kernels():
    with pytest.raises(RuntimeError, match=r"only inside an @mla_jit\.kernel"):
        ml.zeros(4)


@mla_jit.kernel
def copy(x, y, n=0, *, size=4):
    assert x.shape == y.shape
    y[:size] = x[:size] + n


FLOATS = np.zeros(8, np.float32)


@pytest.mark.parametrize(
    ("arguments", "named", "error", "message"),
    [
        ((FLOATS,), {}, TypeError, "copy: missing a required argument: 'y'"),
        ((FLOATS, FLOATS.copy()), {"wraps": 4}, TypeError, "unexpected keyword argument 'wraps'"),
        ((FLOATS, FLOATS.copy()), {"warps": "4"}, TypeError, "warps is '4'"),
        ((FLOATS, FLOATS.copy()), {"size": [4]}, TypeError, "size is a list"),
        ((FLOATS, FLOATS.copy()), {"target": "gfx1"}, ValueError, "target is 'gfx1'"),
        ((FLOATS, FLOATS.copy(), 2**31), {}, ValueError, "n is 2147483648"),
        ((FLOATS, [0.0]), {}, TypeError, "y is a list"),
        ((FLOATS, np.zeros(8)), {}, TypeError, "y has dtype float64"),
        ((FLOATS[::2], FLOATS[:4].copy()), {}, ValueError, "x has strides (2,)"),
        ((FLOATS, np.broadcast_to(FLOATS.copy(), 8)), {}, ValueError, "y is read-only"),
        ((FLOATS, FLOATS[:4].copy()), {}, ValueError, "`x.shape == y.shape` is false"),
    ],
)
def test_bad_launches(arguments, named, error, message):
    copy.launch(1, FLOATS, FLOATS.copy(), 0)
    with pytest.raises(error, match=re.escape(message)):
        copy.launch(1, *arguments, **named)


def test_names_that_the_launch_takes():
    def own(x, target):
        pass

    with pytest.raises(TypeError, match="own takes target"):
        mla_jit.kernel(own)


@mla_jit.kernel
def bounded(x):
    assert 2 <= x.shape[0] <= 8 and x.shape[0] % 2 == 0
    x[0] = 1


@pytest.mark.parametrize(
    ("size", "part"), [(1, "2 <= x.shape[0]"), (10, "x.shape[0] <= 8"), (5, "x.shape[0] % 2 == 0")]
)
def test_an_assert_names_its_false_part(size, part):
    bounded.launch(1, np.zeros(4, np.float32))
    with pytest.raises(ValueError, match=re.escape(f"`{part}` is false")):
        bounded.launch(1, np.zeros(size, np.float32))
