"""Holds arguments to their annotations, so that a mistake is named before anything is sent."""

import difflib
import functools
import inspect
import reprlib
from collections.abc import Callable, Mapping, Sequence
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    ParamSpec,
    Required,
    TypeVar,
    Union,
    Unpack,
    cast,
    get_args,
    get_origin,
    is_typeddict,
)

from .errors import InvalidArgument

P = ParamSpec("P")
T = TypeVar("T")

_NOUNS: dict[object, str] = {
    NoneType: "None",
    bool: "True or False",
    bytes: "bytes",
    float: "a number",
    int: "an integer",
    str: "a string",
    Callable: "a function",
    Mapping: "a dict",
    Sequence: "a list",
}


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """Makes a function raise `InvalidArgument` for an argument that doesn't fit its annotation."""
    signature = inspect.signature(function)

    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            _check_argument(signature.parameters[name], value)
        return function(*args, **kwargs)

    async def call_and_wait(*args: P.args, **kwargs: P.kwargs) -> Any:
        return await cast(Any, call(*args, **kwargs))

    wrapper = call_and_wait if inspect.iscoroutinefunction(function) else call
    return cast(Callable[P, T], functools.wraps(function)(wrapper))


def _check_argument(parameter: inspect.Parameter, value: Any) -> None:
    hint = parameter.annotation
    if parameter.kind is parameter.VAR_POSITIONAL:
        _check(value, Sequence[hint], parameter.name)  # type: ignore[valid-type]
    elif get_origin(hint) is Unpack:
        _check(value, get_args(hint)[0], "")
    elif hint is not parameter.empty:
        _check(value, hint, parameter.name)


def _check(value: Any, hint: Any, path: str) -> None:
    if not _has_shape(value, hint):
        raise InvalidArgument(f"{path} must be {_describe(hint)}, not {_show(value, hint)}")
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Required:
        _check(value, parts[0], path)
    elif origin is Annotated:
        try:
            parts[1](value)
        except ValueError as expected:
            raise InvalidArgument(f"{path} must be {expected}, not {reprlib.repr(value)}") from None
    elif origin in (Union, UnionType):
        _check(value, next(part for part in parts if _has_shape(value, part)), path)
    elif origin is Sequence:
        for index, item in enumerate(value):
            _check(item, parts[0], f"{path}[{index}]")
    elif origin is Mapping:
        for key, item in value.items():
            _check(key, parts[0], f"a key of {path}")
            _check(item, parts[1], f"{path}[{key!r}]")
    elif is_typeddict(hint):
        _check_keys(value, hint, f"{path}." if path else "")


def _check_keys(value: Mapping[Any, Any], hint: Any, prefix: str) -> None:
    known = hint.__annotations__
    for key, item in value.items():
        if key not in known:
            similar = difflib.get_close_matches(str(key), known, n=1)
            advice = f"did you mean {similar[0]}?" if similar else f"the keys are {', '.join(known)}"
            raise InvalidArgument(f"{prefix}{key} is not a known key; {advice}")
        _check(item, known[key], prefix + key)
    if missing := hint.__required_keys__ - value.keys():
        raise InvalidArgument(f"{prefix}{min(missing)} is missing")


def _has_shape(value: object, hint: Any) -> bool:
    """Whether the value is of the right kind, whatever it holds."""
    origin, parts = get_origin(hint) or hint, get_args(hint)
    if origin in (Annotated, Required):
        return _has_shape(value, parts[0])
    if origin in (Union, UnionType):
        return any(_has_shape(value, part) for part in parts)
    if origin is Literal:
        return value in parts
    if origin is Sequence and isinstance(value, str | bytes):
        return False
    if origin in (int, float):
        return isinstance(value, int | origin) and not isinstance(value, bool)
    return isinstance(value, Mapping if is_typeddict(hint) else origin)


def _describe(hint: Any) -> str:
    origin, parts = get_origin(hint) or hint, get_args(hint)
    if origin in (Annotated, Required):
        return _describe(parts[0])
    if origin in (Union, UnionType):
        return " or ".join(map(_describe, parts))
    if origin is Literal:
        return " or ".join(map(repr, parts))
    return _NOUNS.get(Mapping if is_typeddict(hint) else origin, origin.__name__)


def _show(value: object, hint: Any) -> str:
    """A value in the wrong place may be a secret, so only a wrong choice is quoted."""
    is_choice = any(get_origin(part) is Literal for part in (hint, *get_args(hint)))
    return reprlib.repr(value) if value is None or is_choice else type(value).__name__
