"""Describes the structs that the node's answers hold, in terms that suit any language."""

import re
import sys
import textwrap
from dataclasses import dataclass, replace

from schemas import Node, Schemas, capitalized, name_of

NOT_IN_UNION = 0xFFFF

# The arguments that the SDKs take just as the schema has them.
INPUTS = (
    *("Remote", "RegistryLogin", "ServiceGrant"),
    *("Recipe.User", "Recipe.File", "Recipe.Script", "Recipe.Service", "Recipe.DevServer"),
)

# The SDKs turn these into something other than a record.
NO_RECORD = ("Exit", "Files.Content", "Import.Imported", "Label", "Preview", "Scope.repository", "Vm.Fork")


@dataclass(frozen=True)
class Type:
    kind: str
    """As in schema.capnp, such as "text", "uint64", "list" or "enum". A group is a "struct" too."""
    node: Node | None = None
    element: "Type | None" = None

    @property
    def name(self) -> str:
        """Of a struct or an enum, such as "Vitals.Load"."""
        return name_of(self.node) if self.node else ""


@dataclass(frozen=True)
class Field:
    path: str
    """Such as "VmInfo.createdUnixNanos"."""
    type: Type
    comment: str
    marks: dict[str, object]
    in_union: bool

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def unit(self) -> str:
        """The end of its name says what a number is: "UnixNanos", "Nanos", "Millis", or else nothing."""
        found = re.search("UnixNanos$|Nanos$|Millis$", capitalized(self.name))
        return found[0] if found else ""

    @property
    def stem(self) -> str:
        """Its name without the unit, or "time" or "duration" if nothing else is left."""
        return self.name[: len(self.name) - len(self.unit)] or (
            "time" if self.unit == "UnixNanos" else "duration"
        )


class Records(Schemas):
    def named(self, name: str) -> Node:
        return next(node for node in self.declared if name_of(node) == name)

    def inputs(self) -> list[tuple[str, str, list[Field]]]:
        """The name, the comment and the fields of each."""
        nodes = map(self.named, INPUTS)
        return [(short_name(Type("struct", node)), self.comment(node), self.fields(node)) for node in nodes]

    def fields(self, struct: Node) -> list[Field]:
        return [
            Field(
                f"{name_of(struct)}.{field['name']}",
                self._type(field["slot"]["type"] if "slot" in field else {"struct": field["group"]}),
                self.comment(struct, position),
                self.annotations(field),
                field.get("discriminantValue", NOT_IN_UNION) != NOT_IN_UNION,
            )
            for position, field in enumerate(struct["struct"].get("fields", []))
        ]

    def answers(self, *skipped: str) -> list[Type]:
        """The structs and enums in all methods' results, each after those that it holds."""
        found: dict[str, Type] = {}

        def visit(held: Type) -> None:
            held = held.element or held
            if held.node and held.kind != "interface" and held.name not in found:
                for field in self.fields(held.node) if held.kind == "struct" else []:
                    visit(field.type)
                found[held.name] = held

        for interface in self.declared:
            for method in interface.get("interface", {}).get("methods", []):
                for field in self.fields(self.nodes[method["resultStructType"]]):
                    visit(field.type)
        return [each for each in found.values() if each.name not in skipped]

    def traits(self) -> list[tuple[Field, Field]]:
        """Each union of `PolicyChange`, with its comment from `VmPolicy`, and the member that sets it."""
        unions, values = self.fields(self.named("PolicyChange")), self.fields(self.named("VmPolicy"))
        setters = [self.fields(union.type.node or {})[-1] for union in unions]
        wanted = [union.name + "Millis" * (setter.name == "millis") for union, setter in zip(unions, setters)]
        if wanted != [value.name for value in values]:
            sys.exit(
                f"api.capnp: to match PolicyChange, VmPolicy must have {', '.join(wanted)}, in this order"
            )
        return [(replace(u, comment=v.comment), setter) for u, v, setter in zip(unions, values, setters)]

    def _type(self, described: Node) -> Type:
        kind, details = next(iter(described.items()))
        if kind == "list":
            return Type(kind, element=self._type(details["elementType"]))
        return Type(kind, self.nodes[details["typeId"]] if kind in ("struct", "enum", "interface") else None)


def short_name(held: Type) -> str:
    """What the SDKs call a struct or an enum: `Vitals.Load` is `Load`, and `Event.Kind` is `EventKind`."""
    renamed = {
        "StoreReport.Problem": "StoreProblem",
        "Event.details.vm": "VmChange",
        "Recipe.File": "SpecFile",
    }
    last = held.name.rpartition(".")[2]
    return renamed.get(held.name) or (
        held.name.replace(".", "") if last in ("Kind", "Phase") else capitalized(last)
    )


def wrapped(text: str, indent: str) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent=indent, subsequent_indent=indent)
