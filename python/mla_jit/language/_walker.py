"""Runs a Python function's syntax tree, which adds its ops to the graph.

Constants are Python's own values, and are computed as Python computes them. Helper functions are
walked in the same way, so they are inlined.
"""

import ast
import contextlib
import functools
import inspect
import linecache
import operator
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from .. import _core
from . import _control
from ._array import Array
from ._control import Range, Undefined, Variables
from ._graph import Number, Sizes, graph, quoted
from ._scope import BUILTINS, Surroundings
from ._tile import Tile, as_tile, describe

_DEEPEST_CALLS = 32
_MOST_UNROLLED = 1024
# No variable can have this name.
_RESULT = "the result"

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.MatMult: operator.matmul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Invert: operator.invert,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Eq: lambda x, y: _equal(x, y),
    ast.NotEq: lambda x, y: _equal(x, y) ^ True,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda x, y: x in y,
    ast.NotIn: lambda x, y: x not in y,
}
_ADVICE: dict[type[ast.AST], str] = {
    ast.While: "; a loop's bounds must be known before it starts, so loop over a range",
    ast.Break: "; put the rest of the loop under an `if`",
    ast.Continue: "; put the rest of the loop under an `if`",
    ast.FunctionDef: "; define helpers outside the kernel",
    ast.Lambda: "; define helpers outside the kernel",
}


class Assertion(NamedTuple):
    """One on the sizes of arrays, which a launch checks."""

    holds: Callable[[Sizes], Number]
    message: str


@functools.lru_cache(64)
def _parse(text: str) -> ast.Module:
    return ast.parse(text)


def _definition(function: FunctionType) -> ast.FunctionDef:
    code = function.__code__
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    with contextlib.suppress(SyntaxError):
        for node in ast.walk(_parse(text)):
            if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
                first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
                if first == code.co_firstlineno:
                    return node
    raise _core.CompileError(
        f"{code.co_filename}:{code.co_firstlineno}: error: `def {code.co_name}` is not here; a "
        "kernel and its helpers need their source, in a file or a notebook's cell, as it was run"
    )


class Walker:
    """One call of a function."""

    def __init__(
        self,
        function: FunctionType,
        variables: Variables,
        surroundings: Surroundings,
        assertions: list[Assertion],
        callers: tuple[str, ...] = (),
    ) -> None:
        self._function, self._surroundings = function, surroundings
        self._assertions, self._callers = assertions, callers
        # Some notebooks reload a function by replacing this.
        surroundings.attribute(function, "__code__")
        self._code = function.__code__
        self._definition = _definition(function)
        unset = Undefined("has not been given a value yet")
        self._variables = dict.fromkeys(_assigned(self._definition.body), unset) | variables

    @property
    def location(self) -> str:
        return self._location(self._definition)

    def run(self, is_kernel: bool = False) -> object:
        self._run(self._definition.body)
        with self._at(self._definition):
            result = self._variables.get(_RESULT)
            if isinstance(result, Undefined):
                raise TypeError(f"{_RESULT} {result.reason}")
            if is_kernel and result is not None:
                raise TypeError("a kernel returns nothing; store its results in arrays")
            return result

    def _location(self, node: ast.stmt | ast.expr) -> str:
        own = f"{quoted(self._code.co_filename)}:{node.lineno}:{node.col_offset + 1}"
        return f"callsite({own} at {self._callers[-1]})" if self._callers else own

    def _report(self, node: ast.stmt | ast.expr, message: str) -> str:
        line = linecache.getline(self._code.co_filename, node.lineno).rstrip()
        column = len(line.encode()[: node.col_offset].decode(errors="ignore"))
        place = f"{self._code.co_filename}:{node.lineno}:{column + 1}"
        return f"{place}: {message}\n{line}\n{' ' * column}^"

    @contextlib.contextmanager
    def _at(self, node: ast.stmt | ast.expr) -> Iterator[None]:
        """Ops and errors that arise inside are this node's."""
        outer, graph().location = graph().location, self._location(node)
        try:
            yield
        except _core.CompileError:
            raise
        except Exception as error:  # Constants are computed by Python, which may raise anything.
            raise _core.CompileError(self._report(node, f"error: {error}")) from None
        finally:
            graph().location = outer

    def _run(self, statements: Sequence[ast.stmt]) -> None:
        for nth, statement in enumerate(statements):
            with self._at(statement):
                if isinstance(statement, ast.Return):
                    value = statement.value
                    self._variables[_RESULT] = value and self._evaluate(value)
                    return
                if isinstance(statement, ast.If) and _returns(statement):
                    return self._if(statement, statements[nth + 1 :])
                self._execute(statement)

    def _execute(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Assign(targets, value):
                result = self._evaluate(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target, value=value) if value:
                self._assign(target, self._evaluate(value))
            case ast.AugAssign(target, op, value):
                old = self._evaluate(target)
                self._assign(target, _OPERATORS[type(op)](old, self._evaluate(value)))
            case ast.If():
                self._if(statement)
            case ast.For(orelse=[]):
                self._for(statement)
            case ast.Assert():
                self._assert(statement)
            case ast.Expr(value):
                self._evaluate(value)
            case ast.Pass() | ast.AnnAssign():
                pass
            case _:
                raise _unsupported(statement)

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self._variables[name] = value
                if isinstance(value, Tile):
                    value._value.name = value._value.name or name
            case ast.Tuple(parts) | ast.List(parts):
                values = tuple(value)
                if len(values) != len(parts):
                    raise ValueError(f"this unpacks {len(values)} values into {len(parts)}")
                for part, each in zip(parts, values, strict=True):
                    self._assign(part, each)
            case ast.Subscript(owner, index):
                array = self._evaluate(owner)
                if not isinstance(array, Array):
                    raise TypeError("only an array can be assigned to; change a tile with where")
                array[self._evaluate(index)] = value
            case _:
                raise _unsupported(target)

    def _if(self, statement: ast.If, rest: Sequence[ast.stmt] = ()) -> None:
        """If a side may return, the `rest` of the function goes on inside both."""
        before = self._variables

        def side(statements: list[ast.stmt]) -> Variables:
            self._variables = dict(before)
            self._run([*statements, *rest])
            if _returns(statement):
                return {_RESULT: self._variables.get(_RESULT)}
            return self._variables

        test = self._evaluate(statement.test)
        self._variables = _choose(
            test, lambda: side(statement.body), lambda: side(statement.orelse)
        )

    def _for(self, statement: ast.For) -> None:
        if _returns(statement):
            raise TypeError("a kernel cannot return from inside a loop")
        span = self._evaluate(statement.iter)
        if isinstance(span, tuple):
            if len(span) > _MOST_UNROLLED:
                raise ValueError(f"this unrolls {len(span)} steps; the most is {_MOST_UNROLLED}")
            for each in span:
                self._assign(statement.target, each)
                self._run(statement.body)
            return
        if not isinstance(span, range | Range):
            raise TypeError(f"this loops over {describe(span)}; expected a range or a tuple")
        before = self._variables | dict.fromkeys(
            _assigned([statement.target]), Undefined("is the counter of a loop that has ended")
        )

        def body(position: Tile, entering: Variables) -> Variables:
            self._variables = before | entering
            self._assign(statement.target, position)
            self._run(statement.body)
            return self._variables

        first = {name: before[name] for name in _assigned(statement.body)}
        for name, value in first.items():
            if isinstance(value, Undefined):
                first[name] = Undefined("must have a value before the loop that sets it")
        self._variables = before | _control.loop(
            Range(span.start, span.stop, span.step), first, body
        )

    def _assert(self, statement: ast.Assert) -> None:
        for test in _conjuncts(statement.test):
            self._require(statement, test)

    def _require(self, statement: ast.Assert, test: ast.expr) -> None:
        holds, message = self._evaluate(test), f"`{ast.unparse(test)}` is false"
        if not isinstance(holds, Tile):
            if not holds:
                raise ValueError(message)
        elif holds._value.formula and not graph().is_nested:
            self._assertions.append(
                Assertion(holds._value.formula, self._report(statement, message))
            )
        else:
            raise TypeError(
                "assert takes constants, or a comparison of sizes outside `if` and `for`"
            )

    def _evaluate(self, node: ast.expr) -> Any:
        with self._at(node):
            match node:
                case ast.Constant(value):
                    return value
                case ast.Name(name):
                    return self._read(name)
                case ast.Tuple(parts) | ast.List(parts):
                    return self._evaluate_all(parts)
                case ast.Slice(lower, upper, step):
                    return slice(*(each and self._evaluate(each) for each in (lower, upper, step)))
                case ast.Subscript(owner, index):
                    return self._evaluate(owner)[self._evaluate(index)]
                case ast.Attribute(owner, name):
                    return self._attribute(self._evaluate(owner), name)
                case ast.UnaryOp(ast.Not(), operand):
                    value = self._evaluate(operand)
                    return ~_scalar(value).astype(bool) if isinstance(value, Tile) else not value
                case ast.UnaryOp(op, operand):
                    return _OPERATORS[type(op)](self._evaluate(operand))
                case ast.BinOp(left, op, right):
                    return _OPERATORS[type(op)](self._evaluate(left), self._evaluate(right))
                case ast.BoolOp(op, values):
                    return self._short_circuit(isinstance(op, ast.And), values)
                case ast.Compare(left, ops, others):
                    return self._compare(self._evaluate(left), ops, others)
                case ast.IfExp(test, then, otherwise):
                    sides = (functools.partial(self._evaluate, each) for each in (then, otherwise))
                    return _pick(self._evaluate(test), *sides)
                case ast.Call():
                    return self._call(node)
                case _:
                    raise _unsupported(node)

    def _evaluate_all(self, nodes: list[ast.expr]) -> tuple[Any, ...]:
        values: list[Any] = []
        for node in nodes:
            is_spread = isinstance(node, ast.Starred)
            values += self._evaluate(node.value) if is_spread else [self._evaluate(node)]  # type: ignore[attr-defined]
        return tuple(values)

    def _read(self, name: str) -> object:
        if name not in self._variables:
            return self._surroundings.name(self._function, name)
        if isinstance(value := self._variables[name], Undefined):
            raise NameError(f"{name} {value.reason}")
        return value

    def _attribute(self, owner: object, name: str) -> object:
        if name.startswith("_"):
            raise AttributeError(f"{name} is private")
        if isinstance(owner, Tile | Array):
            return getattr(owner, name)
        return self._surroundings.attribute(owner, name)

    def _short_circuit(self, is_and: bool, nodes: list[ast.expr]) -> Any:
        first = self._evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        sides = (lambda: self._short_circuit(is_and, nodes[1:]), lambda: first)
        return _pick(first, *(sides if is_and else sides[::-1]))

    def _compare(self, left: Any, ops: list[ast.cmpop], nodes: list[ast.expr]) -> Any:
        right = self._evaluate(nodes[0])
        holds = _OPERATORS[type(ops[0])](left, right)
        if len(ops) == 1:
            return holds
        return _pick(holds, lambda: self._compare(right, ops[1:], nodes[1:]), lambda: False)

    def _call(self, node: ast.Call) -> Any:
        callee, arguments = self._evaluate(node.func), self._evaluate_all(node.args)
        if not all(keyword.arg for keyword in node.keywords):
            raise TypeError("a kernel cannot pass arguments with **")
        named = {str(keyword.arg): self._evaluate(keyword.value) for keyword in node.keywords}
        if callee in BUILTINS:
            return BUILTINS[callee](*arguments, **named)
        package = str(getattr(callee, "__module__", ""))
        if package.startswith(f"{__package__}.") and not isinstance(callee, type):
            return callee(*arguments, **named)
        helper = getattr(callee, "_function", callee)
        if not isinstance(helper, FunctionType) or package.split(".")[0] in ("numpy", "torch"):
            raise TypeError(
                f"a kernel cannot call {ast.unparse(node.func)}; it can call mla_jit.language, "
                "math on constants, and functions that do the same"
            )
        if len(self._callers) == _DEEPEST_CALLS:
            raise ValueError(f"calls are nested over {_DEEPEST_CALLS} deep")
        bound = inspect.signature(helper, follow_wrapped=False).bind(*arguments, **named)
        bound.apply_defaults()
        callers = (*self._callers, graph().location)
        try:
            return Walker(
                helper, bound.arguments, self._surroundings, self._assertions, callers
            ).run()
        except _core.CompileError as error:
            raise _core.CompileError(
                f"{error}\n{self._report(node, 'note: called from')}"
            ) from None


def _equal(x: Any, y: Any) -> Any:
    """Tuples may hold sizes, which Python's own comparison would take for constants."""
    if isinstance(x, tuple) and isinstance(y, tuple) and len(x) == len(y):
        return functools.reduce(operator.and_, map(_equal, x, y), True)
    return x == y


def _scalar(test: Tile) -> Tile:
    if test.shape:
        raise TypeError(f"the condition is {describe(test)}; for a tile, use where, &, | and ~")
    return test


def _choose(
    test: Any, then: Callable[[], Variables], otherwise: Callable[[], Variables]
) -> Variables:
    if isinstance(test, Tile):
        return _control.branch(as_tile(_scalar(test)), then, otherwise)
    return then() if test else otherwise()


def _pick(test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    result = _choose(test, lambda: {_RESULT: then()}, lambda: {_RESULT: otherwise()})[_RESULT]
    if isinstance(result, Undefined):
        raise TypeError(f"{_RESULT} {result.reason}")
    return result


def _conjuncts(test: ast.expr) -> list[ast.expr]:
    """The parts of `a and b` or `a < b < c`, which as a whole would be a branch."""
    match test:
        case ast.BoolOp(ast.And(), parts):
            return [each for part in parts for each in _conjuncts(part)]
        case ast.Compare(first, ops, rest):
            pairs = zip([first, *rest], ops, rest, strict=False)
            return [ast.copy_location(ast.Compare(x, [op], [y]), test) for x, op, y in pairs]
        case _:
            return [test]


def _assigned(nodes: Sequence[ast.AST]) -> list[str]:
    return [
        each.id
        for node in nodes
        for each in ast.walk(node)
        if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
    ]


def _returns(statement: ast.stmt) -> bool:
    return any(isinstance(each, ast.Return) for each in ast.walk(statement))


def _unsupported(node: ast.AST) -> TypeError:
    name = "for ... else" if isinstance(node, ast.For) else type(node).__name__
    return TypeError(f"a kernel cannot use Python's {name}{_ADVICE.get(type(node), '')}")
