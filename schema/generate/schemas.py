"""Reads the public schemas, as Cap'n Proto's compiler describes them."""

import ast
import re
import subprocess
from pathlib import Path
from typing import Any

Node = dict[str, Any]

HERE = Path(__file__).resolve().parent
PUBLIC = ("api", "git", "images", "nodes", "recipe", "tenants")


def parse(text: str) -> Any:
    """Reads Cap'n Proto's text format, which unlike its JSON can show a schema."""
    words = {"(": "{", ")": "}", "=": ":", "true": "True", "false": "False", "<opaque pointer>": "None"}
    token = r'"(?:\\.|[^"\\])*"|[()=]|<opaque pointer>|\b[a-z]\w*'
    return ast.literal_eval(
        re.sub(token, lambda m: words.get(m[0], m[0] if m[0][0] == '"' else repr(m[0])), text)
    )


class Schemas:
    def __init__(self, *more: str) -> None:
        files = [HERE.parent / f"{name}.capnp" for name in (*PUBLIC, *more)]
        binary = subprocess.check_output(["capnp", "compile", "-o-", f"--src-prefix={HERE.parent}", *files])
        convert = ["capnp", "convert", "--short", "binary:text", str(HERE / "request.capnp"), "Request"]
        request = parse(subprocess.check_output(convert, input=binary).decode())
        self.nodes: dict[int, Node] = {node["id"]: node for node in request["nodes"]}
        self.sources: dict[int, Node] = {source["id"]: source for source in request["sourceInfo"]}
        self.declared = [node for file in request["requestedFiles"] for node in self._within(file["id"])]

    def _within(self, parent: int) -> list[Node]:
        nested = [entry["id"] for entry in self.nodes[parent].get("nestedNodes", [])]
        return [node for each in nested for node in (self.nodes[each], *self._within(each))]

    def annotations(self, annotated: Node) -> dict[str, Any]:
        """By name. An enumerant is given as its name."""
        found = {}
        for annotation in annotated.get("annotations", []):
            declaration = self.nodes[annotation["id"]]
            kind, value = next(iter(annotation["value"].items()))
            if kind == "enum":
                value = self.enumerants(self.nodes[declaration["annotation"]["type"]["enum"]["typeId"]])[
                    value
                ]
            found[name_of(declaration)] = value
        return found

    @staticmethod
    def enumerants(enum: Node) -> list[str]:
        return [enumerant["name"] for enumerant in enum["enum"]["enumerants"]]

    def comment(self, node: Node, member: int | None = None) -> str:
        """That of a declaration, or of its field or method at this position, on one line."""
        source = self.sources.get(node["id"], {})
        if member is not None:
            source = source["members"][member] if "members" in source else {}
        return " ".join(source.get("docComment", "").split())


def name_of(node: Node) -> str:
    """Such as "Recipe.Checkout"."""
    return str(node["displayName"].partition(":")[2])


def capitalized(name: str) -> str:
    return name[0].upper() + name[1:]
