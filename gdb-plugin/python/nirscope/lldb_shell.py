"""Gives the `nir` commands LLDB's memory, registers and breakpoints."""

from __future__ import annotations

import os
import re
import sys
from typing import Any

import lldb

from . import Error, command
from ._native import Debugger

INVALID_ADDRESS = 2**64 - 1
STRUCTS = r"^(const )?(struct )?(nir_[a-z_]+|vtn_[a-z_]+|glsl_type)$"


class Host:
    def __init__(self) -> None:
        # What the running command, breakpoint or summary was called for.
        self.context = lldb.SBExecutionContext()
        self.result: lldb.SBCommandReturnObject | None = None

    def read(self, address: int, size: int) -> bytes | None:
        error = lldb.SBError()
        data: bytes | None = self.context.process.ReadMemory(address, size, error)
        return data if error.Success() else None

    def libraries(self) -> list[tuple[str, int]]:
        target = self.context.target
        texts = ((each.file.fullpath, each.FindSection(".text")) for each in target.module_iter())
        loaded = ((path, text.GetLoadAddress(target)) for path, text in texts if path and text)
        return [(path, text) for path, text in loaded if text != INVALID_ADDRESS]

    def selected_thread(self) -> int | None:
        return self.context.thread.idx if self.context.thread else None

    def threads(self) -> list[int]:
        numbers = (each.idx for each in self.context.process)
        return sorted(numbers, key=lambda number: number != self.selected_thread())

    def registers(self, thread: int, names: list[str]) -> list[int]:
        frame = self.context.process.GetThreadByIndexID(thread).GetFrameAtIndex(0)
        registers = [frame.FindRegister(name) for name in names]
        if not all(registers):
            raise Error("the thread has none of that name")
        return [register.unsigned for register in registers]

    def stack_pointer(self) -> int:
        return int(self.context.frame.sp)

    def signal(self) -> tuple[int, int | None] | None:
        thread = self.context.thread
        if thread.stop_reason != lldb.eStopReasonSignal:
            return None
        fault = re.search(r"fault address: (0x[0-9a-f]+)", thread.GetStopDescription(256) or "")
        return thread.GetStopReasonDataAtIndex(0), int(fault[1], 16) if fault else None

    def evaluate(self, expression: str) -> tuple[str, int]:
        value = self.context.frame.GetValueForVariablePath(expression)
        value = value if value else self.interpret(expression)
        if value.error.Fail():
            reason = str(value.error.GetCString())
            if re.search("optimized out|not available|no location", reason):
                reason = f"{expression} is optimised out here; try another frame, or `nir print`"
            raise Error(re.sub(r"(?s)^.*error: (<user expression \d+>:\d+:\d+: )?", "", reason))
        name, _, address = struct(value)
        return name, address

    def remember(self, address: int) -> None:
        assigned = self.interpret(f"$nir = (struct nir_def *){address}")
        if assigned.error.Fail():
            self.interpret(f"struct nir_def *$nir = (struct nir_def *){address}")

    def interpret(self, expression: str) -> lldb.SBValue:
        options = lldb.SBExpressionOptions()
        options.SetAllowJIT(False)
        options.SetSuppressPersistentResult(True)
        options.SetLanguage(lldb.eLanguageTypeC_plus_plus)
        return self.context.frame.EvaluateExpression(expression, options)

    def add_breakpoint(self, function: str, is_hidden: bool) -> int:
        target = self.context.target or self.context.GetTarget()
        if not target:
            raise Error("there is no target; name the program first")
        # Past its prologue, a function may no longer have its arguments in their registers.
        setting = f"breakpoint set --skip-prologue false --fullname {function}"
        result = lldb.SBCommandReturnObject()
        target.debugger.GetCommandInterpreter().HandleCommand(setting, result)
        if not result.Succeeded():
            raise Error(result.GetError().removeprefix("error: "))
        added = target.GetBreakpointAtIndex(target.num_breakpoints - 1)
        added.AddName("nir")
        added.SetScriptCallbackFunction(f"{__name__}.on_breakpoint")
        return int(added.id)

    def has_breakpoint(self, number: int) -> bool:
        return bool(self.context.target.FindBreakpointByID(number))

    def remove_breakpoint(self, number: int) -> None:
        self.context.target.BreakpointDelete(number)

    def is_core_file(self) -> bool:
        return self.context.process.GetPluginName() in ("elf-core", "minidump")

    def resume(self) -> None:
        context = self.context
        was_async = context.target.debugger.GetAsync()
        context.target.debugger.SetAsync(False)
        try:
            error = context.process.Continue()
        finally:
            context.target.debugger.SetAsync(was_async)
        process = context.process
        stopped = process.state == lldb.eStateStopped
        self.context = lldb.SBExecutionContext(
            process.selected_thread if stopped else context.target
        )
        if error.Fail():
            raise Error(error.GetCString())
        if stopped and process.selected_thread.stop_reason != lldb.eStopReasonBreakpoint:
            self.write(f"Stopped: {process.selected_thread.GetStopDescription(256)}\n")

    def write(self, text: str) -> None:
        if self.result is None:
            sys.stdout.write(text)
            sys.stdout.flush()
        elif text:
            self.result.AppendMessage(text.removesuffix("\n"))

    def has_colour(self) -> bool:
        return bool(self.context.target.debugger.GetUseColor()) and os.isatty(1)


class Command:
    name: str
    text: str

    def __init__(self, *_: object) -> None:
        pass

    def __call__(
        self,
        _: lldb.SBDebugger,
        arguments: str,
        context: lldb.SBExecutionContext,
        result: lldb.SBCommandReturnObject,
    ) -> None:
        host.context, host.result = context, result
        try:
            debugger.run(self.name, arguments)
        except Error as error:
            result.SetError(f"{self.name}: {error}")
        finally:
            host.result = None

    def get_repeat_command(self, _: str) -> str | None:
        # None has an empty line repeat the command, and an empty text has it do nothing.
        return None if self.name == "nir next" else ""

    def get_short_help(self) -> str:
        return self.text.partition("\n")[0]

    def get_long_help(self) -> str:
        return self.text.partition("\n")[2]


def on_breakpoint(frame: lldb.SBFrame, location: lldb.SBBreakpointLocation, _: Any) -> bool:
    host.context = lldb.SBExecutionContext(frame)
    return debugger.hit(location.GetBreakpoint().id)


def summary(value: lldb.SBValue, _: Any) -> str:
    name, is_pointer, address = struct(value)
    if not address or not Debugger.knows(name, is_pointer):
        return ""
    context, host.context = host.context, lldb.SBExecutionContext(value.process)
    try:
        return debugger.describe(name, address) or ""
    finally:
        host.context = context


def struct(value: lldb.SBValue) -> tuple[str, bool, int]:
    """The name of a struct or of what a pointer points to, whether it is a pointer, and where."""
    is_pointer = value.type.is_pointer
    target = (value.type.GetPointeeType() if is_pointer else value.type).GetUnqualifiedType()
    address = value.unsigned if is_pointer else value.load_addr
    return target.name, is_pointer, 0 if address == INVALID_ADDRESS else address


def register(shell: lldb.SBDebugger) -> None:
    commands = Debugger.commands()
    for name, text in commands:
        if any(other.startswith(f"{name} ") for other, _ in commands):
            shell.HandleCommand(f'command container add -o -h "{text.splitlines()[0]}" {name}')
        else:
            # LLDB makes each command from the name of a class.
            identifier = name.replace(" ", "_")
            globals()[identifier] = type(identifier, (Command,), {"name": name, "text": text})
            shell.HandleCommand(f"command script add -o -c {__name__}.{identifier} {name}")
    shell.HandleCommand(f'type summary add -w nir -e -x "{STRUCTS}" -F {__name__}.summary')
    shell.HandleCommand("type category enable nir")


host = Host()
debugger = Debugger(host, command())
