from collections.abc import Sequence
from os import PathLike
from typing import Literal, Protocol, final, type_check_only

__all__ = [
    "Debugger",
    "Document",
    "Error",
    "Instruction",
    "Item",
    "Pass",
    "Shader",
    "Value",
    "ask",
    "open",
    "replay",
]

class Error(Exception):
    """An input cannot be read, or what was asked for is not there."""

def open(path: str | PathLike[str]) -> Document:
    """Open a trace, capture, log, paste, core file or shader. It runs no driver."""

def replay(
    command: str,
    arguments: Sequence[str | PathLike[str]],
    trace: str | PathLike[str] | None,
    env: dict[str, str],
) -> Document: ...
def ask(command: str, arguments: Sequence[str | PathLike[str]], env: dict[str, str]) -> object: ...

@final
class Document:
    @property
    def items(self) -> list[Item]: ...
    @property
    def failures(self) -> list[Failure]: ...
    @property
    def report(self) -> Report | None:
        """None if the file has not been replayed or diagnosed."""
    @property
    def exit_code(self) -> int | None:
        """What the command would exit with: 0, 1 or 125. None without a report."""
    @property
    def losses(self) -> list[str]:
        """Parts of the file that could not be read."""
    def __getitem__(self, name: str, /) -> Item: ...

@final
class Item:
    """A compile, `c1`, a dispatch, `d1`, or a shader that belongs to none, `s1`."""

    @property
    def name(self) -> str: ...
    @property
    def status(self) -> str | None:
        """`accepted`, `skipped` or a failure's kind. None if no driver is known to have had it."""
    @property
    def title(self) -> str | None: ...
    @property
    def failures(self) -> list[Failure]: ...
    @property
    def passes(self) -> list[Pass]: ...
    @property
    def spirv(self) -> list[str] | None:
        """Its module, an instruction at a time."""
    @property
    def source(self) -> str | None: ...
    def save_image(
        self, path: str | PathLike[str], binding: int | None = None, set: int = 0
    ) -> Image:
        """Write an image that the dispatch leaves as a PNG, with its wrong texels marked."""

@final
class Pass:
    @property
    def step(self) -> int:
        """Its number in `nirscope show`, counted from one."""
    @property
    def name(self) -> str: ...
    @property
    def run(self) -> int | None: ...
    @property
    def instruction_count(self) -> int: ...
    @property
    def changed(self) -> bool: ...
    @property
    def progress(self) -> bool | None:
        """What the pass returned, where Mesa asks."""
    @property
    def at_fault(self) -> bool: ...
    @property
    def shader(self) -> Shader:
        """The IR after it."""
    def values(self, invocation: Sequence[int] | None = None, iteration: int = 1) -> Values:
        """What one invocation, by its three-part global ID, computes in the IR after it."""
    def diff(
        self, since: Pass | None = None, invocation: Sequence[int] | None = None, iteration: int = 1
    ) -> list[Change]:
        """The lines that differ from the IR before it, or after any other pass.

        With an invocation, each has its `components`, and one whose value differs is altered.
        """

@final
class Shader:
    """`str()` gives its text."""

    @property
    def stage(self) -> str: ...
    @property
    def name(self) -> str | None: ...
    @property
    def instructions(self) -> list[Instruction]: ...
    def value(self, name: str, function: str | None = None) -> Value: ...
    def verify(self) -> list[Finding]: ...

@final
class Instruction:
    """`str()` gives its line."""

    @property
    def opcode(self) -> str: ...
    @property
    def function(self) -> str: ...
    @property
    def block(self) -> str | None: ...
    @property
    def value(self) -> Value | None: ...
    @property
    def operands(self) -> list[Value]: ...
    @property
    def faults(self) -> list[str]:
        """What the diagnosis marks on it."""

@final
class Value:
    @property
    def name(self) -> str: ...
    @property
    def components(self) -> int | None: ...
    @property
    def bits(self) -> int | None: ...
    @property
    def definition(self) -> Instruction: ...
    @property
    def users(self) -> list[Instruction]: ...
    @property
    def uses(self) -> list[Use]:
        """Also those by an `if`, which is no instruction."""
    def history(self) -> list[Event]:
        """Oldest first, back through the values that it replaced."""
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...

# These have every field of their JSON, which docs/reference.md describes.

@type_check_only
class Driver:
    name: str
    version: str
    level: Literal["plain", "symbols", "asserts"]

@type_check_only
class Omission:
    item: str
    reason: str

@type_check_only
class Report:
    driver: Driver
    compiles: int
    compiled: int
    dispatches: int
    failures: list[Failure]
    skipped: list[Omission]
    unchecked: list[Omission]
    incomplete: list[str]
    notes: list[str]

@type_check_only
class Reduction(Report):
    instructions_before: int
    instructions_after: int
    attempts: int
    interrupted: bool
    output: str

@type_check_only
class Bisection(Report):
    first_bad: str | None
    """None if commits that could not be tried hide which of the candidates it is."""
    candidates: list[list[str]]
    builds: int
    tested: list[Tested]

@type_check_only
class Tested:
    commit: str
    subject: str
    verdict: Literal["good", "bad", "skip"]
    reason: str

@type_check_only
class Failure:
    item: str | None
    kind: str
    blame: Literal["input", "driver", "environment", "unknown"]
    blame_reason: str
    stage: str | None
    confirmed: bool | None
    signature: str
    summary: str
    subject: str | None
    place: str | None
    findings: list[Finding]
    frames: list[Frame]
    notes: list[str]

@type_check_only
class Finding:
    rule: str
    message: str
    instruction: str
    values: list[str]
    expected: str
    actual: str
    function: str | None
    block: str | None
    operand: int | None

@type_check_only
class Frame:
    function: str
    file: str | None
    line: int | None
    library: str | None
    in_driver: bool

@type_check_only
class Change:
    edit: Literal["removed", "added", "altered", "moved"]
    side: Literal["old", "new"]
    text: str
    components: list[str] | None

@type_check_only
class Use:
    instruction: str
    place: str
    operand: int

@type_check_only
class Event:
    step: int
    name: str
    what: Literal["present", "created", "changed", "replaced", "removed"]
    instruction: str
    other: str | None
    inferred: bool
    ancestral: bool

# The rest is for the debuggers' shells.

@type_check_only
class Host(Protocol):
    """An exception's first line is what the user is told."""

    def read(self, address: int, size: int) -> bytes | None: ...
    def libraries(self) -> list[tuple[str, int]]: ...
    def selected_thread(self) -> int | None: ...
    def threads(self) -> list[int]: ...
    def registers(self, thread: int, names: list[str]) -> list[int]: ...
    def stack_pointer(self) -> int: ...
    def signal(self) -> tuple[int, int | None] | None: ...
    def evaluate(self, expression: str) -> tuple[str, int]: ...
    def remember(self, address: int) -> None: ...
    def add_breakpoint(self, function: str, is_hidden: bool) -> int: ...
    def remove_breakpoint(self, number: int) -> None: ...
    def is_core_file(self) -> bool: ...
    def resume(self) -> None: ...
    def write(self, text: str) -> None: ...
    def has_colour(self) -> bool: ...

@final
class Debugger:
    def __new__(cls, host: Host, command: str) -> Debugger: ...
    @staticmethod
    def commands() -> list[tuple[str, str]]: ...
    @staticmethod
    def knows(ty: str, is_pointer: bool) -> bool: ...
    def run(self, name: str, arguments: str) -> None: ...
    def complete(self, name: str, arguments: str) -> list[str]: ...
    def hit(self, breakpoint: int) -> bool: ...
    def describe(self, ty: str, address: int) -> str | None: ...

@type_check_only
class Sighting(Protocol):
    function: str
    value: str
    instruction: str
    components: list[str]
    bits: list[int | None]
    run: int
    runs: int
    is_current: bool

@type_check_only
class Values(Protocol):
    dispatch: str
    invocation: list[int]
    iteration: int
    iterations: int
    values: list[Sighting]

@type_check_only
class Image(Protocol):
    dispatch: str
    set: int
    binding: int
    width: int
    height: int
    marked: int
    compared_with: str | None
