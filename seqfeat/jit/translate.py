"""This module translates a kernel, which is written in a small part of Python, into LLVM's instructions.

It walks a function's syntax tree much as Python would run it. What is known already, such as a width or a
choice of reducers, stays a Python object and is computed now. Only a `Value` leaves instructions behind.

A kernel may use assignments, tuples, `if`, `while`, `for` over a `range` with a constant step, and other
`inlined` functions. `and`, `or` and `not` give a bool. It cannot allocate or raise, and checks no index.
"""

import ast
import builtins
import functools
import operator
from collections import ChainMap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from seqfeat.jit.values import (
    REPLACEMENTS,
    TYPES,
    Number,
    Value,
    builder,
    common_kind,
    current_builder,
    is_number,
    number,
)

_OPERATORS: dict[type, Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv},
    **{ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.USub: operator.neg},
    **{
        ast.BitAnd: operator.and_,
        ast.BitOr: operator.or_,
        ast.BitXor: operator.xor,
        ast.Invert: operator.inv,
    },
    **{ast.LShift: operator.lshift, ast.RShift: operator.rshift, ast.Eq: operator.eq, ast.NotEq: operator.ne},
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    ast.Not: lambda value: _truth(value) ^ True,
}
_UNDEFINED = object()  # what a variable holds where the paths that lead to it disagree on its type
_COUNTER = "(counter)"  # the variable behind a `for`, which no Python name can clash with


def translate(kernel: Callable[..., Any], name: str) -> ir.Module:
    """Return a module with one function, which takes int64s. It returns one too, or 0 in place of None."""
    module, word = ir.Module(), TYPES["int64"]
    function = ir.Function(module, ir.FunctionType(word, [word] * kernel.__code__.co_argcount), name)
    token = current_builder.set(ir.IRBuilder(function.append_basic_block()))
    try:
        result = inlined(kernel)(*(Number("int64", each) for each in function.args))
        builder().ret(number(0 if result is None else result, "int64").llvm)
    finally:
        current_builder.reset(token)
    return module


def inlined(function: Callable[..., Any]) -> Any:
    """Mark a function as part of a kernel. Each call translates its body in place, for those arguments."""
    return lambda *arguments: _Call(function, arguments).run()


@functools.cache
def _definitions(file: str) -> dict[int, ast.FunctionDef | ast.Lambda]:
    """Return the functions in a source file, by the line on which Python says that each begins."""
    nodes = (
        each
        for each in ast.walk(ast.parse(Path(file).read_bytes()))
        if isinstance(each, ast.FunctionDef | ast.Lambda)
    )
    return {min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))): node for node in nodes}


class _Path(NamedTuple):
    """A path ends in a block that has yet to branch, and carries a result or else all the variables."""

    block: Any
    carried: Any


def _join(paths: Sequence[_Path]) -> Any:
    """Go on from where some paths meet, and return what they carry."""
    if len(paths) == 1:
        builder().position_at_end(paths[0].block)
        return paths[0].carried
    meeting = builder().append_basic_block()
    for path in paths:
        builder().position_at_end(path.block)
        builder().branch(meeting)
    builder().position_at_end(meeting)
    return _merged([path.carried for path in paths], [path.block for path in paths])


def _merged(values: Sequence[Any], blocks: Sequence[Any]) -> Any:
    """Return what stands for `values[n]` if the kernel came from `blocks[n]`."""
    first = values[0]
    if all(each is first for each in values):
        return first
    if isinstance(first, dict):
        return {name: _merged([each.get(name, _UNDEFINED) for each in values], blocks) for name in first}
    if all(isinstance(each, tuple) and len(each) == len(first) for each in values):
        return tuple(_merged(own, blocks) for own in zip(*values, strict=True))
    if all(map(is_number, values)):
        first = Number(kind := common_kind(values), TYPES[kind](None))
    elif not all(isinstance(each, Value) and each.llvm.type == first.llvm.type for each in values):
        return _UNDEFINED
    phi = _phi_like(first)
    for value, block in zip(values, blocks, strict=True):
        _add_incoming(phi, value, block)
    return phi


def _phi_like(value: Any) -> Any:
    """Return a value of the same type, whose sources are yet to be added."""
    if isinstance(value, tuple):
        return tuple(map(_phi_like, value))
    value = number(value) if is_number(value) else value
    return value.with_llvm(builder().phi(value.llvm.type)) if isinstance(value, Value) else _UNDEFINED


def _add_incoming(phi: Any, value: Any, block: Any) -> None:
    if isinstance(phi, tuple):
        for pair in zip(phi, value, strict=True):
            _add_incoming(*pair, block)
    elif isinstance(phi, Number):
        if not is_number(value) or common_kind([phi, value]) != phi.kind:
            raise TypeError(f"a variable that enters a loop as {phi.kind} takes a wider type in it")
        with builder().goto_block(block):
            phi.llvm.add_incoming(number(value, phi.kind).llvm, block)
    elif isinstance(phi, Value):
        phi.llvm.add_incoming(value.llvm, block)


def _truth(value: Any) -> Any:
    return number(value, "bool") if isinstance(value, Value) else bool(value)


def _either(condition: Any, if_so: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Evaluate one of two expressions."""
    if not isinstance(condition := _truth(condition), Value):
        return if_so() if condition else otherwise()
    paths = []
    for block, evaluate in zip(_fork(condition), (if_so, otherwise), strict=True):
        builder().position_at_end(block)
        result = evaluate()
        paths.append(_Path(builder().block, result))
    return _join(paths)


def _fork(condition: Any) -> list[Any]:
    """Branch on a condition, and return the blocks for true and for false."""
    blocks = [builder().append_basic_block() for _ in range(2)]
    builder().cbranch(number(condition, "bool").llvm, *blocks)
    return blocks


class _Call:
    """This translates one call of an inlined function."""

    def __init__(self, function: Any, arguments: Sequence[Any]) -> None:
        code = function.__code__
        self._file, self._definition = code.co_filename, _definitions(code.co_filename)[code.co_firstlineno]
        closure = {
            name: cell.cell_contents
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
        }
        self._outer = ChainMap(closure, function.__globals__, vars(builtins))
        self._locals = set(code.co_varnames)
        self._variables = dict(zip(code.co_varnames[: code.co_argcount], arguments, strict=True))
        # The paths that have left by `return`, and those that have left the innermost loop in another way.
        self._left: dict[type, list[_Path]] = {ast.Return: []}

    def run(self) -> Any:
        """Translate the function's body, and return its result."""
        if isinstance(self._definition, ast.Lambda):
            return self._evaluate(self._definition.body)
        ends = [path._replace(carried=None) for path in self._block(self._definition.body)]
        return _join([*self._left[ast.Return], *ends])

    def _here(self) -> _Path:
        return _Path(builder().block, dict(self._variables))

    def _block(self, statements: Sequence[ast.stmt]) -> list[_Path]:
        """Translate statements. Return the path that reaches their end, if there is one."""
        for statement in statements:
            try:
                if not self._statement(statement):
                    return []
            except Exception as error:
                error.add_note(f"in the kernel's statement at {self._file}, line {statement.lineno}")
                raise
        return [self._here()]

    def _statement(self, statement: ast.stmt) -> bool:
        """Translate a statement, and return whether the next one can be reached."""
        match statement:
            case ast.Expr(value):
                self._evaluate(value)
            case ast.Assign(targets, value):
                result = self._evaluate(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._evaluate(value))
            case ast.AugAssign(target, operation, value):
                self._assign(
                    target, _OPERATORS[type(operation)](self._evaluate(target), self._evaluate(value))
                )
            case ast.Return(value):
                result = self._evaluate(value) if value else None
                self._left[ast.Return].append(_Path(builder().block, result))
                return False
            case ast.Break() | ast.Continue():
                self._left[type(statement)].append(self._here())
                return False
            case ast.If(test, body, orelse):
                return self._if(_truth(self._evaluate(test)), body, orelse)
            case ast.While(test, body, []):
                self._loop(statement, lambda: self._evaluate(test), lambda: self._block(body))
            case ast.For(_, ast.Call(ast.Name("range"), bounds), _, []):
                self._for(statement, [*map(self._evaluate, bounds)])
            case _:
                raise SyntaxError(f"a kernel cannot have the statement {ast.unparse(statement)!r}")
        return True

    def _if(self, condition: Any, body: list[ast.stmt], orelse: list[ast.stmt]) -> bool:
        if not isinstance(condition, Value):
            return bool(self._block(body if condition else orelse))
        before, paths = self._variables, []
        for block, statements in zip(_fork(condition), (body, orelse), strict=True):
            builder().position_at_end(block)
            self._variables = dict(before)
            paths += self._block(statements)
        if paths:
            self._variables = _join(paths)
        return bool(paths)

    def _for(self, loop: ast.For, bounds: list[Any]) -> None:
        """Translate a loop over a range."""
        start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        counter, is_before = f"{_COUNTER}{loop.lineno}", operator.lt if step > 0 else operator.gt
        self._variables[counter] = number(start, "int64")

        def body() -> list[_Path]:
            self._assign(loop.target, now := self._variables[counter])
            # If LLVM knows that the counter does not wrap, it can count the rounds and vectorise them.
            self._variables[counter] = now.with_llvm(
                builder().add(now.llvm, number(step).llvm, flags=["nsw"])
            )
            return self._block(loop.body)

        self._loop(loop, lambda: is_before(self._variables[counter], stop), body, counter)
        del self._variables[counter]

    def _loop(
        self, loop: ast.stmt, test: Callable[[], Any], body: Callable[[], list[_Path]], *hidden: str
    ) -> None:
        """Translate a loop. Each variable that it assigns must keep the type that it has before it."""
        names = (
            each.id
            for each in ast.walk(loop)
            if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)
        )
        entry, head, outer = self._here(), builder().append_basic_block(), self._left
        builder().branch(head)
        builder().position_at_end(head)
        changing = {
            name: _phi_like(entry.carried[name])
            for name in dict.fromkeys([*names, *hidden])
            if name in entry.carried
        }
        self._variables |= changing
        inside, after = _fork(test())
        self._left = {
            ast.Return: outer[ast.Return],
            ast.Break: [_Path(after, dict(self._variables))],
            ast.Continue: [],
        }
        builder().position_at_end(inside)
        rounds = [*body(), *self._left[ast.Continue]]
        if rounds:
            variables = _join(rounds)
            rounds = [_Path(builder().block, variables)]
            builder().branch(head)
        for path in (entry, *rounds):
            for name, phi in changing.items():
                _add_incoming(phi, path.carried[name], path.block)
        self._variables, self._left = _join(self._left[ast.Break]), outer

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self._variables[name] = value
            case ast.Tuple(targets):
                for pair in zip(targets, value, strict=True):
                    self._assign(*pair)
            case ast.Subscript(array, index):
                self._evaluate(array)[self._evaluate(index)] = value
            case ast.Attribute(record, name):
                setattr(self._evaluate(record), name, value)
            case _:
                raise SyntaxError(f"a kernel cannot assign to {ast.unparse(target)!r}")

    def _evaluate(self, node: ast.expr) -> Any:
        """Return an expression's result, which is a Python object unless it depends on a `Value`."""
        evaluate = self._evaluate
        match node:
            case ast.Name(name):
                return self._look_up(name)
            case ast.Constant(value):
                return value
            case ast.BinOp(left, operation, right):
                return _OPERATORS[type(operation)](evaluate(left), evaluate(right))
            case ast.UnaryOp(operation, operand):
                return _OPERATORS[type(operation)](evaluate(operand))
            case ast.Call(function, arguments, []):
                called = evaluate(function)
                return REPLACEMENTS.get(called, called)(*map(evaluate, arguments))
            case ast.Attribute(owner, name):
                return getattr(evaluate(owner), name)
            case ast.Subscript(array, index):
                return evaluate(array)[evaluate(index)]
            case ast.Tuple(items):
                return tuple(map(evaluate, items))
            case ast.IfExp(test, if_so, otherwise):
                return _either(evaluate(test), lambda: evaluate(if_so), lambda: evaluate(otherwise))
            case ast.BoolOp(operation, operands):
                return self._in_turn(operands, stops_at=isinstance(operation, ast.Or))
            case ast.Compare(left, operations, rights):
                return self._compare(evaluate(left), operations, rights)
        raise SyntaxError(f"a kernel cannot have the expression {ast.unparse(node)!r}")

    def _look_up(self, name: str) -> Any:
        value = self._variables.get(name, _UNDEFINED) if name in self._locals else self._outer[name]
        if value is _UNDEFINED:
            raise NameError(f"{name!r} is not defined, with one type, on every path that leads here")
        return number(value) if isinstance(value, np.generic) else value

    def _in_turn(self, operands: Sequence[ast.expr], stops_at: bool) -> Any:
        """Evaluate `and` or `or`, as far as the first operand whose truth is `stops_at`."""
        first = _truth(self._evaluate(operands[0]))
        if len(operands) == 1:
            return first
        ways = [lambda: stops_at, lambda: self._in_turn(operands[1:], stops_at)]
        return _either(first, *ways if stops_at else reversed(ways))

    def _compare(self, left: Any, operations: Sequence[ast.cmpop], rights: Sequence[ast.expr]) -> Any:
        holds = _OPERATORS[type(operations[0])](left, right := self._evaluate(rights[0]))
        if len(operations) == 1:
            return holds
        return _either(holds, lambda: self._compare(right, operations[1:], rights[1:]), lambda: False)
