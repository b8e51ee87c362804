"""Finds a method by name: built in, installed under an entry point, or in a user's file."""

import inspect
import runpy
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import msgspec

from stream_agg.errors import InputError
from stream_agg.methods.contract import Method

ENTRY_POINT_GROUP = "stream_agg.methods"
DEFAULT_METHOD = "adaptive"

_BUILT_IN = {
    "md": "md:MajorityDecision",
    "hp": "hp:Honeypot",
    "elice": "elice:Elice",
    "em": "em:DawidSkene",
    "slme": "slme:Slme",
    "glad": "glad:Glad",
    "iter": "iter:KargerOhShah",
    "adaptive": "adaptive:Adaptive",
}


def method_names() -> list[str]:
    return [*_BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names - _BUILT_IN.keys())]


def create(method: str | Method, **options: Any) -> Method:
    """From a name such as `em`, `em:smoothing=0,max_iter=20` or `my_method.py`, and further options."""
    if isinstance(method, Method):
        if options:
            raise InputError(f"pass {', '.join(options)} to {type(method).__name__} itself")
        return method
    name, _, listed = method.strip().rpartition(":") if "=" in method else (method.strip(), "", "")
    for option in filter(None, listed.split(",")):
        key, _, value = option.partition("=")
        options[key.strip()] = value.strip()
    kind = _find(name or method)
    known: list[str] = list(getattr(kind, "__dataclass_fields__", ()))
    if unknown := options.keys() - known:
        raise InputError(f"{name} has no option {min(unknown)!r}; it has: {', '.join(known) or 'none'}")
    try:
        plain = {key: value.item() if hasattr(value, "item") else value for key, value in options.items()}
        return msgspec.convert(plain, kind, strict=False) if options else kind()
    except msgspec.ValidationError as error:
        raise InputError(f"{name}: {error}") from None


def _find(name: str) -> type[Method]:
    kind: type[Method]
    if name.lower() in _BUILT_IN:
        kind = resolve_name(f"stream_agg.methods.{_BUILT_IN[name.lower()]}")
    elif name.endswith(".py"):
        kind = _defined_in(Path(name))
    elif name in (installed := entry_points(group=ENTRY_POINT_GROUP)).names:
        kind = installed[name].load()
    else:
        raise InputError(
            f"unknown method {name!r}; choose from {', '.join(method_names())}, or give a .py file"
        )
    return kind


def _defined_in(path: Path) -> type[Method]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    found = [
        value
        for value in runpy.run_path(str(path), run_name=path.stem).values()
        if inspect.isclass(value) and issubclass(value, Method) and value.__module__ == path.stem
    ]
    if len(found) != 1:
        raise InputError(f"{path} must define one subclass of stream_agg.methods.Method, not {len(found)}")
    return found[0]
