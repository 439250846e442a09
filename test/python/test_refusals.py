"""Kernels that have no meaning, or that are past a limit, get an error that says where."""

from pathlib import Path

import numpy as np
import pytest
from attention import random_call
from places import GPU_TARGETS, TARGETS

import mla_jit

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "kernels"


@pytest.fixture
def build(tmp_path):
    def compile_text(text, target="cpu", **params):
        path = tmp_path / "kernel.mlir"
        path.write_bytes(text.encode())
        return mla_jit.compile(path, target=target, **params)

    return compile_text


def storing(body):
    """Stores the %y that `body`, on line 7, makes of a tile %x and the parameters %a and %b."""
    return f"""!t = tensor<64xi32>
    module attributes {{mla.params = {{a = 1 : i32, b = 1 : i32}}}} {{
    func.func @f(%p: !mla.ptr, %n: i32) {{
      %c0 = arith.constant 0 : i32  %v = mla.view %p[%n] : !mla.view<1, i32>
      %pa = mla.param "a" : i32  %pb = mla.param "b" : i32
      %x = mla.range %c0 : !t  %a = mla.splat %pa : !t  %b = mla.splat %pb : !t
      {body}
      mla.store %y, %v[%c0] : !t -> !mla.view<1, i32>[i32]
      return
    }} }}"""


SIGNED = ["divsi", "ceildivsi", "floordivsi"]
DIVISIONS = [*SIGNED, "remsi", "divui", "ceildivui", "remui"]
SHIFTS = ["shli", "shrsi", "shrui"]
CONVERSION = "%f = arith.sitofp %b : !t to tensor<64xf32>  %y = arith.{} %f : tensor<64xf32> to !t"
UNDEFINED = [
    *((f"%y = arith.{op} %{x}, %b : !t", 0, "by zero") for op in DIVISIONS for x in "xa"),
    *((f"%y = arith.{op} %a, %b : !t", -1, "overflows") for op in SIGNED),
    *((f"%y = arith.{op} %{x}, %b : !t", 32, "0 to 31") for op in SHIFTS for x in "xa"),
    ("%y = arith.shli %x, %b : !t", -1, "0 to 31"),
    (CONVERSION.format("fptosi"), 2**31 - 1, "does not fit"),
    (CONVERSION.format("fptoui"), -1, "does not fit"),
]


@pytest.mark.parametrize("target", TARGETS)
def test_what_parameters_leave_undefined(build, target):
    for body, b, message in UNDEFINED:
        with pytest.raises(mla_jit.CompileError, match=rf"kernel.mlir:7:\d+: error: .*{message}"):
            build(storing(body), target, a=-(2**31), b=b)


@pytest.mark.parametrize("target", TARGETS)
def test_a_branch_that_parameters_rule_out_may_be_undefined(build, target):
    body = """%some = arith.cmpi ne, %pb, %c0 : i32
      %y = scf.if %some -> !t { %q = arith.divui %x, %b : !t  scf.yield %q : !t }
           else { scf.yield %x : !t }"""
    y = np.zeros(64, np.int32)
    build(storing(body), target, b=0).launch(1, y, y.size)
    assert y.tolist() == list(range(64))


DEEP = 100_000


def aliases(sigil, first, wrap, count):
    lines = [f"{sigil}a{n + 1} = " + wrap.format(f"{sigil}a{n}") for n in range(count)]
    return "\n".join([f"{sigil}a0 = {first}", *lines])


NESTINGS = {
    "slashes in a string": '#a = ["a//b", ' + "[" * DEEP,
    "an escaped quote": '#a = ["\\"//", ' + "[" * DEEP,
    "closers in strings": "#a = " + '["]", ' * DEEP,
    "closers in comments": "#a = " + "[ // ]\n" * DEEP,
    "a comment that a return ends": "// a\r#a = " + "[" * DEEP,
    "a comment that MLIR parses": "#a = [!mla.view<1, f32 //>, " + "[" * DEEP + "\n>]",
    "comparisons": "#a = " + "[affine_set<(i) : (i >= 0)>, " * DEEP,
    "function types": "!a = " + "(() -> " * DEEP,
    "regions": "module {" * DEEP,
    "locations": "#a = loc(" + "callsite(" * DEEP,
    "negations": "#a = affine_map<(i) -> (" + "- " * DEEP + "i)>",
    "sums": "#a = affine_map<(i) -> (" + "i + " * DEEP + "i)>",
    "attribute aliases": aliases("#", "1", "[{}]", 1000),
    "type aliases": aliases("!", "i32", "tuple<{}>", 1000),
    "aliases that double": aliases("#", "1", "[{0}, {0}]", 60),
}


@pytest.mark.parametrize("name", NESTINGS)
def test_every_form_of_nesting(build, tmp_path, name):
    problem = r"mlir:\d+:\d+: .*(nested more than 256|more than 65536 brackets|cannot hold '<')"
    with pytest.raises(mla_jit.CompileError, match=f"kernel.{problem}"):
        build(NESTINGS[name])
    (tmp_path / "deep.mlir").write_bytes(NESTINGS[name].encode())
    with pytest.raises(mla_jit.CompileError, match=f"deep.{problem}"):
        build('func.func private @f() attributes {mla.from = "deep.mlir"}')


def test_brackets_in_strings_and_comments_do_not_nest(build):
    text = f'// {"(" * 300}\nfunc.func @f() attributes {{note = "{"[" * 300}"}} {{ return }}'
    assert build(text).name == "f"


def test_nesting_that_calls_add_up(build):
    def function(header, innermost):
        nest = "scf.if %c {" * 200 + innermost + "}" * 200
        return f"func.func {header}(%n: i32) {{ %c = arith.trunci %n : i32 to i1 {nest} return }}\n"

    text = function("@f", "func.call @g(%n) : (i32) -> ()") + function("private @g", "")
    with pytest.raises(mla_jit.CompileError, match=r"kernel.mlir:2:\d+: .* once calls are inlined"):
        build(text)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_tile_far_beyond_the_registers(target):
    with pytest.raises(mla_jit.CompileError, match=r"rmsnorm.mlir:\d+.* the limit is 1024"):
        mla_jit.compile(EXAMPLES / "rmsnorm.mlir", target=target, rows=1024)


def rounds_of_hashing(count):
    lines = ["%h0 = arith.addi %x, %a : !t"]
    for n in range(count):
        lines += [f"%s{n} = arith.shrui %h{n}, %b : !t  %h{n + 1} = arith.addi %h{n}, %s{n} : !t"]
    return storing("\n".join([*lines, f"%y = arith.addi %h{count}, %a : !t"]))


@pytest.mark.parametrize("target", TARGETS)
def test_a_tile_that_is_used_twice_is_made_once(build, target):
    expected = np.arange(1, 65, dtype=np.uint32)
    for _ in range(40):
        expected += expected >> 1
    y = np.zeros(64, np.int32)
    build(rounds_of_hashing(40), target).launch(1, y, y.size)
    assert y.tolist() == (expected + 1).view(np.int32).tolist()


def test_code_that_unrolls_too_far(build):
    with pytest.raises(mla_jit.CompileError, match=r"kernel.mlir:3:\d+: .* the limit is 262144"):
        build(rounds_of_hashing(200).replace("64xi32", "131072xi32"), "sm_90")


def test_a_wgmma_that_the_registers_cannot_hold():
    call = random_call([256], heads=128)
    schedule = {"rows": 64, "tile": 64, "warps": 8, "stages": 2, "occupancy": 2}
    with pytest.raises(mla_jit.CompileError, match=r"wgmma needs 154 registers.* leave 128"):
        mla_jit.decode(**call, target="sm_90", schedule=schedule)
