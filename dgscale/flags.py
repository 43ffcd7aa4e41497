"""Typed flags from dataclass fields. The command line, config files and presets share this one conversion."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, NoReturn, Union, get_args, get_origin, get_type_hints

import jsonargparse

from dgscale.errors import DgscaleError, suggest, unknown

_NOTHING = (None, "", "~", "null")
_WORDS = {int: "a whole number", float: "a number such as 0.001 or 1e-3", bool: "true or false", str: "text"}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def option(default: Any, help: str, **metadata: Any) -> Any:
    """A dataclass field that is also a flag. `at_least`, `at_most`, `above` and `below` bound its value."""
    return dataclasses.field(default=default, metadata={"help": help, **metadata})


def _plain_type(hint: Any) -> Any:
    """`hint` without its `| None`."""
    if get_origin(hint) in (Union, UnionType):
        return next(member for member in get_args(hint) if member is not NoneType)
    return hint


def _choices(hint: Any) -> tuple[Any, ...]:
    return get_args(_plain_type(hint)) if get_origin(_plain_type(hint)) is Literal else ()


def _wrong_value(name: str, hint: Any, value: object) -> DgscaleError:
    if choices := _choices(hint):
        return DgscaleError(f"Unknown {name} value '{value}'.{suggest(str(value), map(str, choices))}")
    return DgscaleError(f"{name} takes {_WORDS.get(_plain_type(hint), 'another kind of value')}, not '{value}'.")


def check_fields(settings: Any, prefix: str = "") -> None:
    """Hold each field of a dataclass instance to its choices and bounds."""
    hints = get_type_hints(type(settings))
    for field in dataclasses.fields(settings):
        name, value, hint = flag(prefix + field.name), getattr(settings, field.name), hints[field.name]
        if value is None:
            continue
        if (_choices(hint) and value not in _choices(hint)) or (isinstance(value, float) and not math.isfinite(value)):
            raise _wrong_value(name, hint, value)
        for bound, signs in (("at_least", (0, 1)), ("above", (1,)), ("at_most", (-1, 0)), ("below", (-1,))):
            limit = field.metadata.get(bound)
            if limit is not None and (value > limit) - (value < limit) not in signs:
                raise DgscaleError(f"{name} must be {bound.replace('_', ' ')} {limit}, not {value}.")


class _Help(jsonargparse.DefaultHelpFormatter):
    def _get_help_string(self, action: Any) -> str:
        has_default = action.default not in (None, (), "==SUPPRESS==")
        return action.help + (f" (default: {action.default})" if has_default else "")


class Parser(jsonargparse.ArgumentParser):
    """Takes `-` or `_` in flags, refuses abbreviations and raises `DgscaleError` for any mistake."""

    def __init__(self, prog: str = "dgscale", description: str | None = None, **kwargs: Any) -> None:
        super().__init__(prog=prog, description=description, formatter_class=_Help, allow_abbrev=False, **kwargs)

    def add_choice(self, name: str, choices: Any, default: str, help: str) -> None:
        """`choices` is a Literal type."""
        self.add_argument(name, type=choices, default=default, metavar="|".join(get_args(choices)), help=help)

    def add_fields(self, cls: type, prefix: str = "") -> None:
        """Add a flag for each `option` field of the dataclass `cls`. A field with a `section` opens a heading."""
        hints = get_type_hints(cls)
        group: Any = self
        for field in dataclasses.fields(cls):
            if "help" not in field.metadata:
                continue
            if "section" in field.metadata:
                group = self.add_argument_group(field.metadata["section"])
            hint = hints[field.name]
            form: dict[str, Any] = {"type": hint, "default": field.default}
            if get_origin(hint) is tuple:
                form = {"type": str, "nargs": "*", "metavar": "NAME"}
            elif _plain_type(hint) is bool:
                form |= {"nargs": "?", "const": True, "metavar": "true|false"}
            elif choices := _choices(hint):
                form["metavar"] = "|".join(map(str, choices))
            else:
                form["metavar"] = field.metadata.get("metavar", "N" if _plain_type(hint) is int else "X")
            group.add_argument(flag(prefix + field.name), help=field.metadata["help"], **form)

    def read(self, words: Sequence[str], defaults: bool = True) -> jsonargparse.Namespace:
        """Parse a command line. Without `defaults`, the result holds only what was given."""
        words = list(words)
        for index, word in enumerate(words):
            if word == "--":
                break
            if word.startswith("--"):
                name, equals, value = word.partition("=")
                name = name.replace("_", "-")
                if name not in self._option_string_actions:
                    raise unknown("flag", name, (known for known in self._option_string_actions if known[1] == "-"))
                words[index] = name + equals + value
        return self.parse_args(words, defaults=defaults)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if found := re.search(r'Parser key "([\w.]+)".*(?:Got|Given) value: ([^\n]*)', message, re.DOTALL):
            action = self._option_string_actions.get(flag(found[1]))
            raise _wrong_value(flag(found[1]), getattr(action, "_typehint", None), found[2]) from None
        raise DgscaleError(f"{' '.join(message.split()).rstrip('.')}. See `{self.prog} --help`.") from None


def convert(cls: type, values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Give `values` the types of `cls`'s fields, exactly as if each had been typed as a flag."""
    parser = Parser()
    parser.add_fields(cls, prefix)
    hints = {flag(name): hint for name, hint in get_type_hints(cls).items()}
    words, lists = [], {}
    for key, value in values.items():
        hint = hints.get(flag(key))
        items = value if isinstance(value, list | tuple) else [value]
        if get_origin(hint) is tuple and all(isinstance(item, str) for item in items):
            lists[key.replace("-", "_")] = tuple(item for item in items if item not in _NOTHING)
        elif hint is not None and isinstance(value, list | tuple | dict):
            raise _wrong_value(flag(prefix + key), hint, value)
        else:
            words.append(f"{flag(prefix + key)}={'null' if value in _NOTHING else value}")
    given = parser.read(words, defaults=False)
    return {key.removeprefix(prefix): value for key, value in given.items()} | lists
