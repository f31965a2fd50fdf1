"""Selecting a study's items by the ids that users see, which the model calls keys."""

from collections.abc import Collection, Sequence
from itertools import batched

from annotate.models.items import NON_CONTROL_PURPOSES, Item
from annotate.models.studies import Study
from protocols.errors import InputError
from protocols.files import quote_value

IDS_PER_QUERY = 10_000
_MAX_DESCRIBED_KEYS = 10


def get_items_by_key(study: Study, item_keys: Collection[str]) -> list[Item]:
    """Return the task or withdrawn item of `study` for each distinct key in `item_keys`, in order.

    Raises InputError if a key is unknown, or belongs to a control item.
    """
    items_by_key: dict[str, Item] = {}
    valid_keys = (item_key for item_key in item_keys if "\0" not in item_key)
    for key_chunk in batched(valid_keys, IDS_PER_QUERY, strict=False):
        items_by_key |= {item.key: item for item in study.items.filter(key__in=key_chunk)}
    for item_key in item_keys:
        if item_key not in items_by_key:
            raise InputError(f"the study has no item with the id {quote_value(item_key)}")
        if (purpose := items_by_key[item_key].purpose) not in NON_CONTROL_PURPOSES:
            raise InputError(f"{quote_value(item_key)} is a {purpose} item, not a task item")
    return [items_by_key[item_key] for item_key in dict.fromkeys(item_keys)]


def require_unlaunched(study: Study, item_keys: Collection[str]) -> None:
    """Raise InputError unless each of `item_keys` names an unlaunched task item of `study`."""
    for item in get_items_by_key(study, item_keys):
        if item.batch_id:
            raise InputError(f"the item {quote_value(item.key)} is already launched")


def describe_keys(item_keys: Sequence[str]) -> str:
    """Return a phrase for the audit log that counts `item_keys` and quotes the first few keys."""
    key_list = ", ".join(map(quote_value, item_keys[:_MAX_DESCRIBED_KEYS]))
    if len(item_keys) == 1:
        return f"the item {key_list}"
    ellipsis = ", …" if len(item_keys) > _MAX_DESCRIBED_KEYS else ""
    return f"{len(item_keys):,} items: {key_list}{ellipsis}"
