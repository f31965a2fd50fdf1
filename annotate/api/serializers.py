"""Base serializers and fields that several resources share.

The schema would publish a base serializer's docstring as the description of every subclass, so
base serializers have comments.
"""

from collections.abc import Mapping
from typing import Any

from rest_framework import serializers

from annotate.models.studies import Role

MAX_INT32, MAX_JSON_INTEGER = 2**31 - 1, 2**53
MAX_ID_COUNT = 1_000
DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE = 100, 1_000
PSEUDONYM_PATTERN = "w[0-9]{4,9}"
MARKETPLACE_ID_HELP = "Null unless the request has `ids=marketplace`."


def build_integer_field(
    min_value: int = 1, max_value: int = MAX_INT32, required: bool = False, **field_options: Any
) -> serializers.IntegerField:
    """Return a field for an integer from `min_value` to `max_value`, optional unless `required`.

    `field_options` are passed to the field's constructor.
    """
    return serializers.IntegerField(
        min_value=min_value, max_value=max_value, required=required, **field_options
    )


def build_id_list_field() -> serializers.ListField:
    """Return a field for 1 to `MAX_ID_COUNT` primary keys."""
    id_field = build_integer_field(max_value=MAX_JSON_INTEGER, required=True)
    return serializers.ListField(child=id_field, allow_empty=False, max_length=MAX_ID_COUNT)


def build_confirmed_total_field() -> serializers.IntegerField:
    """Return the field that confirms a quote's total."""
    help_text = "The quote's total. Required if the request spends real money."
    return build_integer_field(0, MAX_JSON_INTEGER, help_text=help_text)


def redact_marketplace_message(message: str, context: Mapping[str, Any]) -> str:
    """Return `message` if the user of the serializer `context` is an owner, else a placeholder.

    `message` can contain a worker's marketplace id.
    """
    is_owner = context["view"].study.role == Role.OWNER
    return message if is_owner or not message else "An error occurred. Only owners can read it."


# A request body or query string. An unknown field is an error, because a misspelled field would
# otherwise select the default, which can cost money.
class InputSerializer(serializers.Serializer[Any]):
    @classmethod
    def parse_data(cls, data: object) -> dict[str, Any]:
        """Return the validated fields of `data`. Raises ValidationError."""
        serializer = cls(data=data)
        serializer.is_valid(raise_exception=True)
        return dict(serializer.validated_data)

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping) and (unknown_names := data.keys() - self.fields.keys()):
            field_list = ", ".join(self.fields)
            message = f"There is no field {min(unknown_names)[:60]!a}; use {field_list}."
            raise serializers.ValidationError({"non_field_errors": [message]})
        return super().to_internal_value(data)


class PageQuerySerializer(InputSerializer):
    limit = build_integer_field(1, MAX_PAGE_SIZE, default=DEFAULT_PAGE_SIZE, help_text="Page size.")
    cursor = serializers.CharField(required=False, help_text="From the URL in `next`.")


class IdsQuerySerializer(InputSerializer):
    ids = serializers.ChoiceField(
        ["marketplace"],
        required=False,
        help_text="Owners only: include marketplace ids and invitation names. This is audited.",
    )
