"""Turns the node's structs into records. A field's name and annotation say where it comes from."""

import dataclasses
import functools
import re
from collections.abc import Callable, Hashable
from datetime import UTC, datetime, timedelta
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

from ._link import Struct
from .records import Event, Exit, GrantInfo, MemberInfo, Scope, SnapshotInfo, Timing, VmPolicy

T = TypeVar("T")

_EPOCH = datetime.fromtimestamp(0, UTC)
_SIGNAL_BASE = 128
_TIMED_OUT = 124


def _reshape_exit(struct: Struct) -> Struct:
    signal = struct.get("signal")
    code = struct.get("code", _TIMED_OUT if signal is None else _SIGNAL_BASE + signal)
    return {"exitCode": code, "signal": signal, "timedOut": "timedOut" in struct}


def _reshape_scope(struct: Struct) -> Struct:
    kind = next(iter(struct), "unknown")
    return {"kind": kind, "id": struct.get("vm"), **struct.get("repository", {})}


def _reshape_egress(struct: Struct) -> Struct:
    egress = struct.get("egress", {"none": None})
    return struct | {"egress": egress.get("allow", next(iter(egress), "unknown"))}


# Unions have no like in a record, and a null struct reads as an empty one, so these are reshaped first.
_RESHAPE: dict[type, Callable[[Struct], Struct]] = {
    Event: lambda struct: struct | struct["details"],
    Exit: _reshape_exit,
    GrantInfo: lambda struct: struct | {"repository": struct.get("hosted") or struct.get("outside", "")},
    MemberInfo: lambda struct: struct if struct["reachable"] else struct | {"info": None},
    Scope: _reshape_scope,
    SnapshotInfo: lambda struct: _reshape_egress(struct) if "egress" in struct else struct,
    Timing: lambda struct: struct | {"durationNanos": struct["nanos"]},
    VmPolicy: _reshape_egress,
}


def decode(record: type[T], struct: Struct) -> T:
    if reshape := _RESHAPE.get(record):
        struct = reshape(struct)
    fields = _fields_of(cast(Hashable, record))
    return record(**{name: _field(struct, key, hint) for name, key, hint in fields})


def decoder(record: type[T]) -> Callable[[Struct], T]:
    return functools.partial(decode, record)


def duration_of(nanos: int) -> timedelta:
    return timedelta(microseconds=nanos // 1000)


@functools.cache
def _fields_of(record: Any) -> list[tuple[str, str, Any]]:
    return [
        (field.name, re.sub(r"_(.)", lambda match: match[1].upper(), field.name), field.type)
        for field in dataclasses.fields(record)
    ]


def _field(struct: Struct, key: str, hint: Any) -> Any:
    choices = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    if choices[0] is datetime:
        value = struct["unixNanos" if key == "time" else f"{key}UnixNanos"]
    elif choices[0] is timedelta:
        value = struct[f"{key}Nanos"] if f"{key}Nanos" in struct else struct[f"{key}Millis"] * 1_000_000
    else:
        value = struct.get(key) if NoneType in choices else struct[key]
    if NoneType in choices and not value and value != []:
        return None
    return _value(value, choices[0])


def _value(value: Any, hint: Any) -> Any:
    origin = get_origin(hint)
    if hint is datetime:
        return _EPOCH + duration_of(value)
    if hint is timedelta:
        return duration_of(value)
    if origin is Literal and isinstance(value, str):
        return re.sub(r"[A-Z]", lambda match: f"_{match[0].lower()}", value)
    if origin is list:
        return [_value(item, get_args(hint)[0]) for item in value]
    if origin is dict:
        return {label["key"]: label["value"] for label in value}
    return decode(hint, value) if isinstance(value, dict) else value
