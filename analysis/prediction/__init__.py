"""Predictors of a protocol's labels for items that have no judgments.

Training a perceptron, using an encoder, and saving or loading a model need the optional extra
`model`. This module holds the definitions that the command line needs before it imports the
slow-loading modules.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence

lazy from rich import console, progress

FEATURE_GROUPS = ("lexicon", "syntax", "vectors", "encoder")
DEFAULT_ENCODER = "FacebookAI/roberta-base"


class Progress:
    """The interface through which long computations report progress. This base class is silent."""

    def track_steps[Step](self, steps: Sequence[Step], description: str) -> Iterable[Step]:
        """Iterate over `steps`, reporting the fraction completed under `description`."""
        return steps

    def log_message(self, message: str) -> None:
        """Report `message`, such as a warning about the user's data."""


class ConsoleProgress(Progress):
    """A progress reporter that writes to standard error: progress bars on a terminal, and otherwise
    periodic log lines.
    """

    def track_steps[Step](self, steps: Sequence[Step], description: str) -> Iterator[Step]:
        if sys.stderr.isatty():
            stderr = console.Console(stderr=True)
            with progress.Progress(console=stderr, transient=True, redirect_stdout=False) as bar:
                yield from bar.track(steps, description=description)
            return
        log_interval = max(len(steps) // 10, 10)
        for index, step in enumerate(steps):
            if not index % log_interval:
                self.log_message(description + (f" ... {index / len(steps):.0%}" if index else ""))
            yield step

    def log_message(self, message: str) -> None:
        print(message, file=sys.stderr)


NO_PROGRESS = Progress()
