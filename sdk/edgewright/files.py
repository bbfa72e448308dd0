"""Reading TOML and JSON files with their format versions, and writing files whole or not at all."""

import difflib
import json
import os
import tomllib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edgewright.errors import InputError, NewerFormatError

StrPath = str | os.PathLike[str]
Content = bytes | str | Iterator[str]
Kinds = Mapping[str, type | tuple[type, ...]]
_WORDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false", list: "a list"}


def user_path(path: StrPath) -> Path:
    """With "~" as a shell would read it. Path.expanduser raises for a name such as "~draft.onnx"."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def suggest(word: str, choices: Collection[str]) -> str:
    """The way out of a misspelling."""
    close = difflib.get_close_matches(word, choices, 1) or difflib.get_close_matches(word.lower(), choices, 1)
    guess = f"Did you mean {close[0]!r}? " if close else ""
    return f"{guess}The choices are: {', '.join(choices)}."


def check_format(found: object, newest: int, where: StrPath) -> None:
    """Every stored format counts its versions from 1, and each reader takes all of them up to its own."""
    if type(found) is not int or found < 1:
        raise InputError(f"In {where}, 'format' must be a whole number such as {newest}, not {found!r}.")
    if found > newest:
        raise NewerFormatError(
            f"{where} has format {found}, from a newer Edgewright: this one reads up to format {newest}. "
            "Upgrade Edgewright."
        )


@contextmanager
def reading_json(path: StrPath, newest: int, kind: str, advice: str) -> Iterator[dict[str, Any]]:
    """A file of ours. A key or a type that the block finds wrong makes it "not a `kind`"."""
    try:
        table = json.loads(user_path(path).read_bytes())
        check_format(table["format"], newest, path)
        yield table
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a {kind} ({error}). {advice}") from None


def read_toml(path: Path, kinds: Kinds, required: Collection[str] = ()) -> dict[str, Any]:
    """A file of format 1, without its `format` key."""
    try:
        table = tomllib.loads(user_path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    check_format(table.pop("format", 1), 1, path)
    check_table(table, kinds, str(path), required)
    return table


def check_table(table: Mapping[str, Any], kinds: Kinds, where: str, required: Collection[str] = ()) -> None:
    for key, value in table.items():
        if key not in kinds:
            raise InputError(f"{where} has an unknown key {key!r}. {suggest(key, kinds)}")
        kind = kinds[key]
        allowed = kind if isinstance(kind, tuple) else (kind,)
        if type(value) not in allowed and not (type(value) is int and float in allowed):
            wanted = " or ".join(_WORDS.get(one, "a table") for one in allowed)
            raise InputError(f"In {where}, {key!r} must be {wanted}, not {value!r}.")
    if missing := [key for key in required if key not in table]:
        raise InputError(f"{where} lacks {', '.join(map(repr, missing))}.")


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only if the block succeeds."""
    target = Path(os.path.realpath(user_path(path)))
    partial = target.with_name(f".{os.urandom(6).hex()}{target.suffix}")
    try:
        if target.exists() and not target.is_file() and not target.is_dir():
            yield target  # such as /dev/null, which a rename would destroy
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def write_file(path: StrPath, content: Content) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        for piece in [content] if isinstance(content, bytes | str) else content:
            file.write(piece.encode() if isinstance(piece, str) else piece)
