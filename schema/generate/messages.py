"""Appends the messages that derive from api.capnp to a C++ header, or names a missing annotation."""

import sys

from records import Records
from schemas import Node, Schemas, capitalized, name_of

REQUIRED = ("scope", "audit", "route")

TEMPLATE = """
#ifndef RAMET_FLEET_MESSAGES
#define RAMET_FLEET_MESSAGES
namespace ramet::fleet {{

{aliases}

// A list that has a line for each method of api::Vm with $route(actor), and then some more.
template <template <typename...> class List, template <typename, typename> class Line, typename... More>
using WithLifecycle = List<{lines}, More...>;

}}  // namespace ramet::fleet
#endif
"""


def reply_to(schemas: Schemas, title: str, method: Node) -> str:
    results = [
        field["name"] for field in schemas.nodes[method["resultStructType"]]["struct"].get("fields", [])
    ]
    if results not in ([], ["info"]):
        sys.exit(f"api.capnp: {title} has $route(actor), and so must return `info` or nothing")
    return "api::VmInfo" if results else "Done"


def main(header: str) -> None:
    schemas = Records()
    schemas.traits()  # The node pairs them by position too.
    aliases, lines = [], []
    for interface in schemas.declared:
        if "interface" not in interface or not interface["displayName"].startswith("api.capnp:"):
            continue
        for method in interface["interface"]["methods"]:
            title = f"{name_of(interface)}.{method['name']}"
            marks = schemas.annotations(method)
            if missing := [f"${name}" for name in REQUIRED if name not in marks]:
                sys.exit(f"api.capnp: {title} lacks {' and '.join(missing)}; see annotations.capnp")
            own_name = capitalized(method["name"])
            if name_of(interface) == "Vm" and marks["route"] == "actor":
                lines.append(
                    f"Line<{marks.setdefault('message', own_name)}, {reply_to(schemas, title, method)}>"
                )
            if "message" in marks:
                aliases.append(f"using {marks['message']} = api::{name_of(interface)}::{own_name}Params;")
    with open(header, "a") as file:
        file.write(TEMPLATE.format(aliases="\n".join(aliases), lines=", ".join(lines)))


if __name__ == "__main__":
    main(sys.argv[1])
