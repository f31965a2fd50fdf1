"""The exception that invalid user input raises, in any layer."""


class InputError(ValueError):
    """Invalid user input. `cause` is shown to the user verbatim, after `file` and `line`."""

    def __init__(self, cause: str, file: str | None = None, line: int | None = None) -> None:
        super().__init__(cause, file, line)
        self.cause, self.file, self.line = cause, file, line

    def __str__(self) -> str:
        location = ", ".join(filter(None, [self.file, f"line {self.line}" if self.line else ""]))
        return f"{location}: {self.cause}" if location else self.cause
