"""Prints a module of the Python SDK: `_codes` has its exceptions, and `_generated` its records and arguments.

They are committed, so that `pip install` needs no compiler. Lint fails if they are out of date.
"""

import re
import sys

from records import NO_RECORD, Field, Records, Type, short_name, wrapped
from schemas import capitalized

NOTE = '"""Generated from the schema by `scripts/sdk python generate`. Do not edit."""'
IMPORTS = """from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import ClassVar, Literal, Required, TypedDict

from ._units import Duration, Mode, Size, UInt8, UInt16, UInt32, UInt64"""

BASE_ERROR = '''class RametError(Exception):
    """The base of all that the SDK raises."""

    code: ClassVar[str]
    """The name that `ErrorCode` has for it in api.capnp."""'''

EGRESS = '''Egress = Literal["none", "open"] | Sequence[str]
"""Where a guest may connect to. A list allows names, "*.example.com", addresses and ranges."""'''

SKIPPED = (*NO_RECORD, "Egress", "Event.details")

# A union has no like in a dataclass. _decoding.py fills in these fields, which stand for its members.
UNIONS = {
    "GrantInfo": [
        "repository: str",
        '"""The id of a hosted repository, or the URL of another. Empty for a service."""',
        "service: str | None",
        '"""The URL of a service."""',
    ],
    "TreeMember": ["state: VmState | None", '"""None for a VM that is deleted, but has descendants."""'],
    "Event": ["vm: VmChange | None", "push: Push | None"],
    "Scope": [
        'kind: Literal["admin", "tenant", "vm", "repository"]',
        "id: str | None = None",
        '"""Of the VM or the repository."""',
        "access: Access | None = None",
    ],
}


def snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def docstring(text: str, indent: str = "    ") -> list[str]:
    return wrapped('"""' + text.replace("\\", "\\\\").removesuffix('"') + '"""', indent) if text else []


def type_of(held: Type) -> str:
    if held.element:
        return "dict[str, str]" if held.element.name == "Label" else f"list[{type_of(held.element)}]"
    if held.node:
        return 'Literal["none", "open"] | list[str]' if held.name == "Egress" else short_name(held)
    plain = {"text": "str", "data": "bytes", "bool": "bool", "float32": "float", "float64": "float"}
    return plain.get(held.kind, "int")


def declaration(field: Field) -> list[str]:
    hint = {"UnixNanos": "datetime", "Nanos": "timedelta", "Millis": "timedelta", "": type_of(field.type)}
    none = " | None" if "optional" in field.marks else ""
    return [f"    {snake_case(field.stem)}: {hint[field.unit]}{none}", *docstring(field.comment)]


def record(schemas: Records, held: Type) -> list[str]:
    assert held.node
    if held.kind == "enum":
        choices = [f'    "{snake_case(name)}",' for name in schemas.enumerants(held.node)]
        return [f"{short_name(held)} = Literal[", *choices, "]", *docstring(schemas.comment(held.node), "")]
    fields = [field for field in schemas.fields(held.node) if "internal" not in field.marks]
    plain = [field for field in fields if not field.in_union and field.type.name != "Event.details"]
    return [
        "@dataclass(frozen=True)",
        f"class {short_name(held)}:",
        *docstring(schemas.comment(held.node)),
        *(line for field in plain for line in declaration(field)),
        *(f"    {line}" for line in (UNIONS[held.name] if plain != fields else [])),
    ]


def argument_type(held: Type) -> str:
    if held.element:
        return f"Sequence[{argument_type(held.element)}]"
    if held.name == "Egress":
        return "Egress"
    return held.kind.replace("uint", "UInt") if held.kind.startswith("uint") else type_of(held)


def argument(name: str, comment: str, fields: list[Field]) -> list[str]:
    lines = [f"class {name}(TypedDict, total=False):", *docstring(comment)]
    for field in fields:
        special = {"Millis": "Duration", "mode": "Mode", "content": "str | bytes"}
        hint = special.get(field.unit or field.name, argument_type(field.type))
        # The pieces of a spec may each give a part of its dev server.
        hint = f"Required[{hint}]" if "required" in field.marks and name != "DevServer" else hint
        lines += [f"    {snake_case(field.stem)}: {hint}", *docstring(field.comment)]
    return lines


def policy(schemas: Records) -> list[str]:
    lines = ["class Policy(TypedDict, total=False):", *docstring("What `Vm.update` can change later.")]
    table = ["TRAITS = {"]
    for union, member in schemas.traits():
        hint = {"millis": "Duration | None", "bytes": "Size"}.get(member.name, argument_type(member.type))
        lines += [f"    {snake_case(union.name)}: {hint}", *docstring(union.comment)]
        form = member.name if member.name != "value" else member.type.kind
        table.append(f'    "{snake_case(union.name)}": ("{union.name}", "{member.name}", "{form}"),')
    about = (
        "For each key of `Policy`: its union in `PolicyChange`, the member that sets it, and that one's form."
    )
    return [*lines, "", "", *table, "}", *docstring(about, "")]


def errors(schemas: Records) -> list[list[str]]:
    codes = schemas.named("ErrorCode")
    return [
        [f"class {capitalized(code)}(RametError):", *docstring(schemas.comment(codes, position))]
        + ['    __module__ = "ramet"', f'    code = "{code}"']
        for position, code in enumerate(schemas.enumerants(codes))
    ]


def main(module: str) -> None:
    schemas = Records()
    records = [[EGRESS], *(record(schemas, held) for held in schemas.answers(*SKIPPED)), policy(schemas)]
    records += [argument(*each) for each in schemas.inputs()]
    parts = [[BASE_ERROR], *errors(schemas)] if module == "_codes" else records
    text = "\n\n\n".join(map("\n".join, parts))
    names = "".join(f'"{name}",' for name in sorted(re.findall(r"^(?:class )?([A-Z][a-z]\w*)", text, re.M)))
    print(NOTE, IMPORTS, f"__all__ = [{names}]", text, sep="\n\n")


if __name__ == "__main__":
    main(sys.argv[1])
