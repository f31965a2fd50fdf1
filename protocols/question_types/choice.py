"""The `choice` question type: one of several unordered categories."""

import re
from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from protocols.fields import Text
from protocols.question_types import MAX_OPTIONS, MeasurementLevel, Option, Scale

Category = Annotated[str, StringConstraints(pattern=r"^\w[\w-]*$", max_length=60)]


class ChoiceScale(Scale):
    """A scale of unordered categories. `categories` maps each stored value to the label that
    workers read.
    """

    type: str = "choice"
    categories: dict[Category, Text] = Field(min_length=2, max_length=MAX_OPTIONS)

    level = MeasurementLevel.NOMINAL

    @property
    def description(self) -> str:
        return f"choices among {len(self.categories)} categories"

    @cached_property
    def options(self) -> tuple[Option, ...]:
        return tuple(Option(*category) for category in self.categories.items())

    @model_validator(mode="after")
    def _validate_categories(self) -> Self:
        """Reject names that would collide when they are read back from a table."""
        normalized_names = {re.sub("[_-]", "", category.casefold()) for category in self.categories}
        if len(normalized_names) < len(self.categories):
            raise ValueError("two categories differ only in letter case, hyphens or underscores")
        return self
