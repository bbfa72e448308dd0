"""Runs an application. Python runs each assignment; loops and branches are taken here."""

import ast
import inspect
import textwrap
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

from edgewright.errors import InputError
from edgewright.ir.operator import require
from edgewright.language.places import Machine, Names, Place
from edgewright.language.refusals import KernelError, Line, blaming, calling_line

_ASSIGNMENTS = (ast.Assign, ast.AugAssign, ast.AnnAssign)
_HELD = (*_ASSIGNMENTS, ast.For, ast.If, ast.Assert, ast.Raise, ast.Pass)


def _targets(statements: Sequence[ast.stmt]) -> Iterator[ast.expr]:
    """Each name, subscript and attribute that the statements assign to."""
    for node in (inner for statement in statements for inner in ast.walk(statement)):
        if isinstance(node, (*_ASSIGNMENTS, ast.For)):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                for part in ast.walk(target):
                    if isinstance(part, ast.Name | ast.Subscript | ast.Attribute) and isinstance(
                        part.ctx, ast.Store
                    ):
                        yield part


def _root(target: ast.expr) -> str:
    while isinstance(target, ast.Subscript | ast.Attribute):
        target = target.value
    return target.id if isinstance(target, ast.Name) else ""


def _fault(node: ast.AST) -> str | None:
    if isinstance(node, ast.Expr):
        harmless = isinstance(node.value, ast.Constant) or ast.unparse(node).startswith("print(")
        return None if harmless else "the result of this line is not used; assign it"
    if isinstance(node, ast.Return):
        return "an application returns nothing; assign to its last parameter"
    if isinstance(node, ast.For) and node.orelse:
        return "a loop in an application cannot have an `else`"
    if isinstance(node, ast.stmt | ast.NamedExpr | ast.Yield | ast.YieldFrom) and not isinstance(node, _HELD):
        return "an application cannot hold this; it is made of assignments, `for`, `if` and `assert`"
    return None


class Application:
    """Its first `count` parameters are tensors. Those that it assigns to are the outputs, and come last."""

    def __init__(self, function: Any, count: int) -> None:
        self.function = function = inspect.unwrap(function)
        if not inspect.isfunction(function) or function.__name__ == "<lambda>":
            raise KernelError(calling_line().quoted("an application is a function written with `def`"))
        self.line = Line(function.__code__.co_filename, function.__code__.co_firstlineno)
        try:
            lines, first = inspect.getsourcelines(function)
        except OSError:
            raise InputError(
                f"The source of {function.__name__} cannot be found. Put it in a file."
            ) from None
        (definition,) = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1).body
        assert isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef)
        self.body = definition.body
        self.tensors = list(inspect.signature(function).parameters)[:count]
        assigned = {_root(target): target for target in reversed(list(_targets(self.body)))}
        self.outputs = [name for name in self.tensors if name in assigned]
        self._locals = set(function.__code__.co_varnames)
        self._codes: dict[ast.AST, CodeType] = {}
        for node in (inner for statement in self.body for inner in ast.walk(statement)):
            if why := _fault(node):
                raise KernelError(self._at(node).quoted(why))
        with blaming(self.line):
            require(len(self.tensors) == count, f"there are {count} tensors, but fewer parameters")
            require(bool(self.outputs), "the application assigns to none of its tensors, so it has no output")
        if self.outputs != self.tensors[-len(self.outputs) :] or self.outputs == self.tensors:
            why = f"assigning to {self.outputs[0]} makes it an output, and those come last; use a new name"
            raise KernelError(self._at(assigned[self.outputs[0]]).quoted(why))

    def run(self, machine: Machine, places: Sequence[Place], options: Names) -> None:
        cells = zip(self.function.__code__.co_freevars, self.function.__closure__ or (), strict=True)
        names = {name: value for name, value in self.function.__globals__.items() if name not in self._locals}
        with blaming(self.line):
            arguments = inspect.signature(self.function).bind(*places, **options)
            arguments.apply_defaults()
            names |= {name: cell.cell_contents for name, cell in cells} | arguments.arguments
        self._run(self.body, machine, names)
        for place in places[-len(self.outputs) :]:
            last = max((each for each in _targets(self.body) if _root(each) == place.name), key=self._at)
            with blaming(self._at(last)):
                if names[place.name] is not place:
                    place.write(names[place.name])
                assert place.written is not None
                part = place.name if place.is_block else f"some of the {place.shape} blocks of {place.name}"
                require(bool(place.written.all()), f"{part} would stay unwritten")

    def _at(self, node: Any) -> Line:
        return Line(self.line.file, node.lineno)

    def _python(self, node: ast.stmt | ast.expr, names: Names) -> Any:
        if node not in self._codes:
            if isinstance(node, ast.stmt):
                self._codes[node] = compile(ast.Module([node], []), self.line.file, "exec")
            else:
                self._codes[node] = compile(ast.Expression(node), self.line.file, "eval")
        try:
            return eval(self._codes[node], names)
        except NameError as error:
            made_here = error.name in self._locals
            require(not made_here, f"{error.name} has no value here; to keep it after a loop, set it before")
            raise

    def _run(self, statements: Sequence[ast.stmt], machine: Machine, names: Names) -> None:
        for statement in statements:
            with blaming(self._at(statement)):
                if isinstance(statement, ast.If):
                    taken = statement.body if self._python(statement.test, names) else statement.orelse
                    self._run(taken, machine, names)
                elif isinstance(statement, ast.For):
                    self._loop(statement, machine, names)
                else:
                    self._python(statement, names)

    def _loop(self, loop: ast.For, machine: Machine, names: Names) -> None:
        def body(item: Any) -> None:
            _bind(loop.target, item, names)
            self._run(loop.body, machine, names)

        items, targets = self._python(loop.iter, names), list(_targets(loop.body))
        changed = list(dict.fromkeys(target.id for target in targets if isinstance(target, ast.Name)))
        # A list or an object that changes inside the loop lives in Python, and so must see every step.
        plain = all(isinstance(target, ast.Name) or _root(target) in self.outputs for target in targets)
        rolls = isinstance(items, range) and len(items) > 1 and plain
        for item in machine.roll(items, names, changed, body) if rolls else items:
            body(item)
        if rolls and _root(loop.target) not in changed:
            _bind(loop.target, items[-1], names)


def _bind(target: ast.expr, item: Any, names: Names) -> None:
    if isinstance(target, ast.Tuple | ast.List):
        for part, value in zip(target.elts, item, strict=True):
            _bind(part, value, names)
    else:
        require(isinstance(target, ast.Name), "a loop's variables must be plain names")
        names[_root(target)] = item
