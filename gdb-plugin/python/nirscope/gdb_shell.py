"""Gives the `nir` commands GDB's memory, registers and breakpoints."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

import gdb
import gdb.printing

from . import Error, command
from ._native import Debugger

TEXT_SECTION = re.compile(r"^\s*(0x[0-9a-f]+) - 0x[0-9a-f]+ is \.text(?: in (.+))?$", re.MULTILINE)
WORD = 2**64 - 1


class Host:
    def read(self, address: int, size: int) -> bytes | None:
        try:
            return bytes(gdb.selected_inferior().read_memory(address, size))
        except gdb.MemoryError:
            return None

    def libraries(self) -> list[tuple[str, int]]:
        program = gdb.current_progspace()
        own = (program and program.filename) or ""
        sections = TEXT_SECTION.findall(gdb.execute("info files", to_string=True))
        return [((path or own).removeprefix("target:"), int(text, 16)) for text, path in sections]

    def selected_thread(self) -> int | None:
        thread = gdb.selected_thread()
        return thread.num if thread else None

    def threads(self) -> list[int]:
        stopped = (each.num for each in gdb.selected_inferior().threads() if not each.is_running())
        return sorted(stopped, key=lambda number: (number != self.selected_thread(), number))

    def registers(self, thread: int, names: list[str]) -> list[int]:
        with selecting(thread):
            frame = gdb.newest_frame()
            return [int(frame.read_register(name)) & WORD for name in names]

    def stack_pointer(self) -> int:
        return int(gdb.selected_frame().read_register("sp")) & WORD

    def signal(self) -> tuple[int, int | None] | None:
        try:
            info = gdb.parse_and_eval("$_siginfo")
            return int(info["si_signo"]), int(info["_sifields"]["_sigfault"]["si_addr"]) & WORD
        except gdb.error:
            return None

    def evaluate(self, expression: str) -> tuple[str, int]:
        with gdb.with_parameter("may-call-functions", False):
            value = gdb.parse_and_eval(expression)
        if value.is_optimized_out:
            raise Error(f"{expression} is optimised out here; try another frame, or `nir print`")
        name, is_pointer = type_name(value.type)
        place = value if is_pointer else value.address
        return name, 0 if place is None else int(place) & WORD

    def remember(self, address: int) -> None:
        pointer = gdb.lookup_type("struct nir_def").pointer()
        gdb.set_convenience_variable("nir", gdb.Value(address).cast(pointer))

    def add_breakpoint(self, function: str, is_hidden: bool) -> int:
        # Only a command's output can be caught, and GDB complains of a function that is to come.
        making = f"__import__('sys').modules['{__name__}'].Breakpoint({function!r}, {is_hidden})"
        gdb.execute(f"python {making}", to_string=True)
        return next(reversed(Breakpoint.ours))

    def has_breakpoint(self, number: int) -> bool:
        return bool(Breakpoint.ours[number].is_valid())

    def remove_breakpoint(self, number: int) -> None:
        if self.has_breakpoint(number):
            Breakpoint.ours[number].delete()
        del Breakpoint.ours[number]

    def is_core_file(self) -> bool:
        connection = gdb.selected_inferior().connection
        return connection is not None and connection.type == "core"

    def resume(self) -> None:
        gdb.execute("continue")

    def write(self, text: str) -> None:
        gdb.write(text)

    def has_colour(self) -> bool:
        return bool(gdb.parameter("style enabled")) and os.isatty(1)


class Breakpoint(gdb.Breakpoint):
    ours: ClassVar[dict[int, Breakpoint]] = {}

    def __init__(self, function: str, is_hidden: bool) -> None:
        super().__init__(function=function, internal=is_hidden)
        self.silent = is_hidden
        self.ours[self.number] = self

    def stop(self) -> bool:
        return debugger.hit(self.number)


class Command(gdb.Command):
    def __init__(self, name: str, text: str, is_prefix: bool) -> None:
        self.name, self.is_prefix, self.__doc__ = name, is_prefix, text
        super().__init__(name, gdb.COMMAND_DATA, prefix=is_prefix)

    def invoke(self, argument: str, from_tty: bool) -> None:
        if self.name != "nir next":
            self.dont_repeat()
        if self.is_prefix and not argument:
            gdb.execute(f"help {self.name}")
            return
        try:
            debugger.run(self.name, argument)
        except Error as error:
            raise gdb.GdbError(f"{self.name}: {error}") from None

    def complete(self, text: str, word: str | None) -> object:
        if self.name == "nir save":
            return gdb.COMPLETE_FILENAME
        if self.name in ("nir print", "nir def", "nir uses") and not text.startswith("%"):
            return gdb.COMPLETE_EXPRESSION
        # GDB breaks words at % and -, and wants only what follows.
        typed = len(text.rpartition(" ")[2]) - len(word or "")
        return [candidate[typed:] for candidate in debugger.complete(self.name, text)]


class Printer:
    def __init__(self, text: str) -> None:
        self._text = text

    def to_string(self) -> str:
        return self._text


class Printers(gdb.printing.PrettyPrinter):
    def __call__(self, value: gdb.Value) -> Printer | None:
        try:
            name, is_pointer = type_name(value.type)
            if not Debugger.knows(name, is_pointer) or value.is_optimized_out:
                return None
            place = value if is_pointer else value.address
            address = 0 if place is None else int(place) & WORD
        except gdb.error:
            return None
        text = address and debugger.describe(name, address)
        return Printer(f"{address:#x} <{text}>" if is_pointer else text) if text else None


def type_name(ty: gdb.Type) -> tuple[str, bool]:
    """The name of a struct or of what a pointer points to, and whether it is a pointer."""
    is_pointer = ty.strip_typedefs().code == gdb.TYPE_CODE_PTR
    target = (ty.strip_typedefs().target() if is_pointer else ty).unqualified()
    return target.strip_typedefs().tag or target.name or str(ty), is_pointer


@contextmanager
def selecting(number: int) -> Iterator[None]:
    thread = gdb.selected_thread()
    if thread.num == number:
        yield
        return
    frame = gdb.selected_frame()
    try:
        next(each for each in gdb.selected_inferior().threads() if each.num == number).switch()
        yield
    finally:
        thread.switch()
        frame.select()


def register() -> None:
    commands = Debugger.commands()
    for name, text in commands:
        Command(name, text, any(other.startswith(f"{name} ") for other, _ in commands))
    gdb.printing.register_pretty_printer(None, Printers("nir"), replace=True)


debugger = Debugger(Host(), command())
register()
