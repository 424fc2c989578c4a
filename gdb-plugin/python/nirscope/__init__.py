"""Open, replay, bisect and reduce shader compiles, and walk their passes and values."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Union, cast

from . import _native
from ._native import Document, Error, Instruction, Item, Pass, Shader, Value, open

if TYPE_CHECKING:
    from ._native import Bisection, Reduction

__all__ = [
    "Document",
    "Error",
    "Instruction",
    "Item",
    "Pass",
    "Shader",
    "Value",
    "bisect_commits",
    "export",
    "open",
    "reduce",
    "replay",
]

_Path = Union[str, "os.PathLike[str]"]


def replay(
    *inputs: _Path,
    driver: _Path = "system",
    target: str | None = None,
    only: Iterable[str] = (),
    keep_going: bool = False,
    check: bool = False,
    against: _Path | None = None,
    timeout: float | None = None,
    trace: _Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Document:
    """Do as `nirscope replay` does, and keep every pass.

    A failure of the driver is a result, and raises nothing. `env` adds to the driver's
    environment, and `trace` names a file to keep the result in.
    """
    arguments = _arguments(
        inputs, only, driver=driver, target=target, against=against, timeout=timeout
    )
    arguments += ["--keep-going"] if keep_going else []
    arguments += ["--check"] if check else []
    return _native.replay(command(), arguments, trace, dict(env or {}))


def reduce(
    input: _Path,
    output: _Path,
    *,
    driver: _Path = "system",
    target: str | None = None,
    only: Iterable[str] = (),
    against: _Path | None = None,
    timeout: float | None = None,
    env: Mapping[str, str] | None = None,
) -> Reduction:
    """Write the smallest case that fails in the same way, in the format that its name ends in."""
    arguments = _arguments(
        [input], only, output=output, driver=driver, target=target, against=against, timeout=timeout
    )
    return cast("Reduction", _ask("reduce", arguments, env))


def export(
    input: _Path,
    output: _Path,
    *,
    driver: _Path = "system",
    target: str | None = None,
    only: Iterable[str] = (),
    against: _Path | None = None,
    timeout: float | None = None,
    env: Mapping[str, str] | None = None,
) -> None:
    """Write what fails as .nscap, .amber, piglit's .cl, .foz, .spv, or a bug report in .md."""
    arguments = _arguments(
        [input], only, output=output, driver=driver, target=target, against=against, timeout=timeout
    )
    _ask("export", arguments, env)


def bisect_commits(
    input: _Path,
    *,
    source: _Path,
    good: str,
    bad: str,
    build: str | None = None,
    driver: _Path | None = None,
    only: Iterable[str] = (),
    timeout: float | None = None,
    env: Mapping[str, str] | None = None,
) -> Bisection:
    """Do as `nirscope bisect commits` does. Called again, it goes on from where it was."""
    arguments = _arguments(
        [input],
        only,
        source=source,
        good=good,
        bad=bad,
        build=build,
        driver=driver,
        timeout=timeout,
    )
    return cast("Bisection", _ask("bisect commits", arguments, env))


def command() -> str:
    """The `nirscope` program that this package came with, or else the one on PATH."""
    own = os.path.join(os.path.dirname(__file__), "command")
    if os.path.exists(own):
        return own
    # It is slow to import, and only a wheel needs it.
    from importlib import metadata

    wheels = metadata.distributions(name="nirscope")
    files = (file for wheel in wheels for file in wheel.files or [])
    return next((str(file.locate()) for file in files if file.name == "nirscope"), "nirscope")


def _arguments(
    inputs: Iterable[_Path], only: Iterable[str], **options: _Path | float | None
) -> list[str]:
    given = [("only", item) for item in ([only] if isinstance(only, str) else only)]
    return [
        f"--{name}={os.fspath(value) if isinstance(value, os.PathLike) else value}"
        for name, value in [*given, *options.items()]
        if value is not None
    ] + [os.path.join(os.curdir, path) for path in inputs]


def _ask(verb: str, arguments: list[str], env: Mapping[str, str] | None) -> object:
    return _native.ask(command(), [*verb.split(), "--json", *arguments], dict(env or {}))
