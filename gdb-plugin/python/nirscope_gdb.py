"""`source` this in GDB."""

import importlib
import os
import sys

sys.path.append(os.path.dirname(os.path.realpath(__file__)))
importlib.import_module("nirscope.gdb_shell")
