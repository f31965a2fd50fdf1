"""The `binary` question type: true or false."""

from functools import cached_property

from protocols.fields import Text
from protocols.question_types import FALSE, TRUE, MeasurementLevel, Option, Scale
from protocols.tables.columns import BOOLEAN_SPELLINGS, normalize_text


class BinaryScale(Scale):
    """A scale with two options, whose labels are `true` and `false`."""

    type: str = "binary"
    true: Text = "true"
    false: Text = "false"

    level = MeasurementLevel.BINARY

    @property
    def description(self) -> str:
        return "true/false judgments"

    @property
    def value_description(self) -> str:
        return "true or false"

    @cached_property
    def options(self) -> tuple[Option, ...]:
        return Option(TRUE, self.true), Option(FALSE, self.false)

    def parse_value(self, text: str) -> str | None:
        """Parse `text` as a label or a boolean spelling such as `yes`. None if invalid."""
        truth_value = BOOLEAN_SPELLINGS.get(normalize_text(text))
        return super().parse_value(text) or {True: TRUE, False: FALSE, None: None}[truth_value]
