"""Prints `sync.pyi`: the Python SDK's classes with blocking methods, as `sync.py` makes them at run time."""

import ast
import re
import sys
import textwrap
from pathlib import Path

HEAD = '''"""Generated from the async classes by `scripts/sdk python generate`. Do not edit."""

import os
import ssl
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Literal, Self, Unpack

from . import ({plain})
from ._units import Mode, UInt8, UInt16, UInt32, UInt64
from .process import Stderr

Content = str | bytes | os.PathLike[str] | Iterable[bytes]
'''

RENAMED = {
    "__aenter__": "__enter__",
    "__aexit__": "__exit__",
    "__aiter__": "__iter__",
    "__anext__": "__next__",
}

Function = ast.FunctionDef | ast.AsyncFunctionDef


def blocking_names(package: Path) -> list[str]:
    listed = re.search(r"^_BLOCKING = \((.*?)\)", (package / "sync.py").read_text(), re.M | re.S)
    assert listed
    return re.findall(r"\.(\w+),", listed[1])


def docstring(definition: Function | ast.ClassDef, indent: str) -> str:
    text = (ast.get_docstring(definition) or "").replace("\\", "\\\\")
    return textwrap.indent(f'"""{text}\n"""' if "\n" in text else f'"""{text} """', indent + "    ")


def declaration(function: Function, indent: str) -> str:
    marks = {ast.unparse(each) for each in function.decorator_list}
    head = f"{indent}@property\n" if any("property" in mark for mark in marks) else ""
    result = ast.unparse(function.returns or ast.Constant(None))
    result = result.replace("AsyncIterator", "Iterator").replace("TextPieces", "str").strip("'")
    body = f"\n{docstring(function, indent)}" if ast.get_docstring(function) else " ..."
    name = RENAMED.get(function.name, function.name)
    return f"{head}{indent}def {name}({ast.unparse(function.args)}) -> {result}:{body}"


def members(definition: ast.ClassDef, classes: dict[str, ast.ClassDef], names: list[str]) -> dict[str, str]:
    """With those of the bases that have no blocking class of their own."""
    lines: dict[str, str] = {}
    for base in definition.bases:
        parent, _, item = ast.unparse(base).removesuffix("]").partition("[")
        if parent in classes and parent not in names:
            inherited = members(classes[parent], classes, names)
            lines |= {name: re.sub(r"\bT\b", item, line) for name, line in inherited.items()}
    for member in definition.body:
        if isinstance(member, ast.AnnAssign) and not ast.unparse(member.target).startswith("_"):
            name = ast.unparse(member.target)
            lines[name] = f"    {name}: {ast.unparse(member.annotation)}"
        elif isinstance(member, Function) and (member.name in RENAMED or not member.name.startswith("_")):
            lines[member.name] = declaration(member, "    ")
    return lines


def main(package: Path) -> None:
    top = [node for file in sorted(package.glob("*.py")) for node in ast.parse(file.read_text()).body]
    classes = {node.name: node for node in top if isinstance(node, ast.ClassDef)}
    names = blocking_names(package)
    public = re.findall(r" as ([A-Z]\w+)", (package / "__init__.py").read_text())
    public += re.findall(r'^    "(\w+)",$', (package / "_generated.py").read_text().partition("]")[0], re.M)
    print(HEAD.format(plain=", ".join(sorted(set(public) - {*names, "Content"}))))
    for name in names:
        bases = [ast.unparse(base) for base in classes[name].bases]
        kept = [base for base in bases if base in names or base.startswith("list[")]
        print(f"class {name}({', '.join(kept)}):", docstring(classes[name], ""), sep="\n")
        print(*members(classes[name], classes, names).values(), sep="\n")
    client = ast.parse((package / "client.py").read_text()).body
    connect = next(node for node in client if isinstance(node, ast.FunctionDef) and node.name == "connect")
    connect.body = [ast.Expr(ast.Constant("Like `ramet.connect`, but it has connected when it returns."))]
    print(declaration(connect, ""))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
