"""What the native module makes of a JSON object."""

from types import SimpleNamespace


class Record(SimpleNamespace):
    """Has the object's fields as attributes, and `vars()` gives them as a dictionary."""

    def __init__(self, fields: dict[str, object]) -> None:
        super().__init__(**fields)

    def __reduce__(self) -> tuple[type, tuple[dict[str, object]]]:
        return Record, (vars(self),)
