"""Blocks: the groups of HITs that one marketplace submission completes."""

from collections import defaultdict
from itertools import batched
from typing import NamedTuple

from django.db.models import F

from annotate.models.batches import Hit


class BlockLayout(NamedTuple):
    """The blocks of a batch, without its withdrawn HITs."""

    blocks: list[tuple[int, ...]]
    block_by_hit: dict[int, tuple[int, ...]]
    """The block of each HIT, by HIT id. A withdrawn HIT maps to the remaining HITs of its block,
    which may be empty.
    """
    free_slots: dict[int, int]
    """The number of free slots, by HIT id."""

    @property
    def has_withdrawn_block(self) -> bool:
        """Whether a whole block is withdrawn, so that the posting has more capacity than needed."""
        return not all(self.block_by_hit.values())


def load_blocks(batch_id: int, block_size: int) -> BlockLayout:
    """Group the HITs of `batch_id` into blocks of `block_size` consecutive HITs of one redundancy.

    A withdrawn HIT shortens its block. Regrouping would mix HITs with different numbers of free
    slots, and the batch could then need more submissions than were purchased.
    """
    hits = Hit.objects.filter(batch=batch_id).order_by("pk")
    redundancy_sum = F("slot_count") + F("cancelled_slot_count") + F("withdrawn_slot_count")
    ids_by_redundancy, layout = defaultdict(list), BlockLayout([], {}, {})
    for hit_id, redundancy, free_count, is_withdrawn in hits.values_list(
        "pk", redundancy_sum, "free_slots", "withdrawn"
    ):
        ids_by_redundancy[redundancy].append(hit_id)
        if not is_withdrawn:
            layout.free_slots[hit_id] = free_count
    for hit_ids in ids_by_redundancy.values():
        for launched_block in batched(hit_ids, block_size, strict=False):
            block = tuple(filter(layout.free_slots.__contains__, launched_block))
            layout.block_by_hit.update(dict.fromkeys(launched_block, block))
            if block:
                layout.blocks.append(block)
    return layout
