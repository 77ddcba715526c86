"""Lines of a user's source, and the one form that every message about a mistake there takes."""

import ast
import contextlib
import linecache
import os
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import NamedTuple

_LONGEST_LINE = 160


class Place(NamedTuple):
    """A line of a file, and the function or class that it is in."""

    file: str
    line: int
    within: str

    @classmethod
    def in_code(cls, code: CodeType, line: int) -> Place:
        return cls(code.co_filename, line, _short(code.co_qualname))

    @classmethod
    def of_function(cls, code: CodeType) -> Place:
        """The line with the `def`, which may come after decorators."""
        return cls.in_code(code, getattr(_definition(code), "lineno", code.co_firstlineno))

    @classmethod
    def of_attribute(cls, code: CodeType, name: str) -> Place:
        """The first line of a function that reads an attribute of this name."""
        nodes = ast.walk(_definition(code) or ast.Pass())
        lines = [node.lineno for node in nodes if isinstance(node, ast.Attribute) and node.attr == name]
        return cls.in_code(code, min(lines)) if lines else cls.of_function(code)

    @classmethod
    def of_field(cls, owner: type, field: str) -> Place:
        """The line on which a NamedTuple declares a field. It is 0 if the source cannot be read."""
        name = owner.__qualname__.rpartition(".")[2]
        members = (one for one in vars(owner).values() if isinstance(one, FunctionType))
        code = next((one.__code__ for one in members if one.__module__ == owner.__module__), None)
        file = code.co_filename if code else getattr(sys.modules.get(owner.__module__), "__file__", None) or ""
        lines = [
            one.lineno
            for node in _nodes(file)
            if isinstance(node, ast.ClassDef) and node.name == name
            if code is None or node.lineno <= code.co_firstlineno <= (node.end_lineno or 0)
            for one in node.body
            if isinstance(one, ast.AnnAssign) and ast.unparse(one.target) == field
        ]
        return cls(file, lines[-1] if lines else 0, name)

    @property
    def text(self) -> str:
        """The line itself. It is empty for code that has no file, such as that of `python -c`."""
        linecache.checkcache(self.file)
        return linecache.getline(self.file, self.line).strip()

    def message(self, cause: str, remedy: str = "") -> str:
        """Where the mistake is, the text of that line, what is wrong with it, and what to write instead."""
        where = [os.path.basename(self.file), f"line {self.line}" if self.line else "", f"in {self.within}"]
        text = self.text if len(self.text) <= _LONGEST_LINE else f"{self.text[:_LONGEST_LINE]}..."
        lines = ", ".join(filter(None, where)) + ":", text and f"    {text}", f"{cause} {remedy}".strip()
        return "\n".join(filter(None, lines))


def _short(qualified_name: str) -> str:
    return qualified_name.rpartition("<locals>.")[2]


def _nodes(file: str) -> Iterator[ast.AST]:
    linecache.checkcache(file)
    with contextlib.suppress(SyntaxError, ValueError):  # The file has been edited since, so there is no line to show.
        yield from ast.walk(ast.parse("".join(linecache.getlines(file))))


def _definition(code: CodeType) -> ast.FunctionDef | None:
    functions = (node for node in _nodes(code.co_filename) if isinstance(node, ast.FunctionDef))
    first_lines = {(one.decorator_list[0].lineno if one.decorator_list else one.lineno): one for one in functions}
    return first_lines.get(code.co_firstlineno)
