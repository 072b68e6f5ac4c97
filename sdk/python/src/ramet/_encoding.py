"""Turns specs, whose types have been checked, into the node's structs."""

from collections.abc import Callable, Mapping
from typing import Any

from ._generated import TRAITS
from ._link import Enumerant, Struct
from ._units import to_bytes, to_millis
from .errors import InvalidArgument
from .spec import Checkout, DevServer, Egress, Grant, RepositorySource, Runtime, Spec

_Rules = Mapping[str, tuple[str, Callable[[Any], Any]]]
"""For each key that may be given: the schema's field, and how its value is made."""


def _struct(given: Mapping[str, Any], rules: _Rules) -> Struct:
    return {field: encode(given[key]) for key, (field, encode) in rules.items() if key in given}


def _as_is(*keys: str) -> dict[str, tuple[str, Callable[[Any], Any]]]:
    return {key: (key, lambda value: value) for key in keys}


def _each(encode: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    return lambda items: [encode(item) for item in items]


def labels(given: Mapping[str, str] | None) -> list[Struct]:
    return [{"key": key, "value": value} for key, value in sorted((given or {}).items())]


def variables(given: Mapping[str, str]) -> list[Struct]:
    """Sorted, so that a dict's order doesn't decide whether a step is cached."""
    return [{"name": name, "value": value} for name, value in sorted(given.items())]


def source(given: RepositorySource) -> Struct:
    if not isinstance(given, str):
        return {"outside": given}
    return {"outside": {"url": given}} if "://" in given else {"hosted": given}


def origin(given: RepositorySource | None) -> Struct:
    if given is None:
        return {"empty": None}
    found = source(given)
    return {"fork": found["hosted"]} if "hosted" in found else {"remote": found["outside"]}


def grant(given: Grant) -> Struct:
    return {"source": source(given["repository"]), "access": Enumerant(given.get("access", "read"))}


def egress(given: Egress) -> Struct:
    return {given: None} if isinstance(given, str) else {"allow": list(given)}


def _checkout(given: Checkout) -> Struct:
    return {"grant": grant(given), **_struct(given, _as_is("revision", "path", "user"))}


def _runtime(given: Runtime) -> Struct:
    if given["name"] == "bun":
        return {"bun": given.get("version", "")}
    if given.get("version"):
        raise InvalidArgument("runtimes: node is Debian's, and takes no version")
    return {"node": None}


def _dev_server(given: DevServer) -> Struct:
    if "command" not in given:
        raise InvalidArgument("dev_server.command is missing")
    return _struct(given, _DEV_SERVER)


_USER = _as_is("name", "sudo") | {"groups": ("groups", list)}
_SERVICE = _as_is("name", "command", "user", "directory") | {"needs_secrets": ("needsSecrets", bool)}
_DEV_SERVER: _Rules = {
    **_as_is("command", "install", "port", "user", "directory"),
    "health_path": ("healthPath", str),
    "health_timeout": ("healthTimeoutMillis", to_millis),
    "needs_secrets": ("needsSecrets", bool),
}
_RECIPE: _Rules = {
    "users": ("users", _each(lambda user: _struct(user, _USER))),
    "environment": ("environment", variables),
    "directory": ("directory", str),
    "packages": ("packages", list),
    "runtimes": ("runtimes", _each(_runtime)),
    "repositories": ("repositories", _each(_checkout)),
    "files": ("files", _each(dict)),
    "setup": ("setup", _each(lambda step: {"script": step} if isinstance(step, str) else dict(step))),
    "services": ("services", _each(lambda service: _struct(service, _SERVICE))),
    "dev_server": ("devServer", _dev_server),
    **_as_is("user", "entrypoint"),
}
_FORMS: Mapping[str, Callable[[Any], Any]] = {
    "millis": to_millis,
    "bytes": to_bytes,
    "enum": Enumerant,
    "list": list,
    "struct": egress,
}
_SPEC: _Rules = {
    **_as_is("image", "snapshot", "name"),
    "cpus": ("cpus", lambda count: {"count": count}),
    "memory": ("memory", lambda size: {"bytes": to_bytes(size)}),
    "disk": ("disk", lambda size: {"bytes": to_bytes(size)}),
    "labels": ("labels", labels),
    "build_egress": ("buildEgress", lambda given: {"value": egress(given)}),
    "secrets": ("secrets", variables),
    "grants": ("grants", _each(grant)),
    "service_grants": ("serviceGrants", _each(dict)),
}


def policy(given: Mapping[str, Any]) -> Struct:
    return {
        union: {member: _FORMS[form](given[key]) if form in _FORMS else given[key]}
        for key, (union, member, form) in TRAITS.items()
        if key in given
    }


def vm_spec(given: Spec) -> Struct:
    spec = {"policy": policy(given), **_struct(given, _SPEC)}
    if recipe := _struct(given, _RECIPE):
        spec["recipe"] = recipe
    return spec
