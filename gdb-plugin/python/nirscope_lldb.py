"""`command script import` this in LLDB."""

import os

import lldb

from nirscope import lldb_shell


def _restore_search_paths() -> None:
    """Undo what `nirscope lldb` changed for LLDB's Python, before an application inherits it."""
    for name in ("PATH", "PYTHONPATH"):
        original = os.environ.pop(f"NIRSCOPE_ORIGINAL_{name}", None)
        if original:
            os.environ[name] = original
        elif original is not None:
            os.environ.pop(name, None)


def __lldb_init_module(debugger: lldb.SBDebugger, _: object) -> None:
    _restore_search_paths()
    # LLDB looks callbacks up by name, starting from what it has imported itself.
    debugger.HandleCommand("command script import nirscope.lldb_shell")
    lldb_shell.register(debugger)
