"""Pairing the edited rows of a sheet without ids with the stored rows that they correct.

Such a sheet's ids are row numbers, which shift when a row is inserted or deleted.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

MIN_SIMILARITY = 0.6
# The number of unmatched stored rows, nearest to a row's expected index, that it is compared with.
_WINDOW_SIZE = 50
_POSITIONAL_ID_PATTERN = re.compile(r"(.*) sent_([0-9]{1,9})(?:~[0-9]+)?", re.DOTALL)


def parse_positional_id(item_id: str) -> tuple[str, int] | None:
    """Return the file name and the row number in `item_id`, or None if it is not positional."""
    id_match = _POSITIONAL_ID_PATTERN.fullmatch(item_id)
    return (id_match[1], int(id_match[2])) if id_match else None


def pair_edited_rows(
    new_texts: Sequence[str], old_texts: Sequence[str], anchors: dict[int, int]
) -> dict[int, int]:
    """Return indexes of `old_texts`, by the index of the row of `new_texts` that corrects each.

    `anchors` pairs the unchanged rows in the same way. Rows between the same two anchors are paired
    in order if both sheets have the same number of such rows. Any other row is paired with the most
    similar unpaired row nearby, if their similarity is at least `MIN_SIMILARITY`.
    """
    used_indexes = set(anchors.values())
    pairs: dict[int, int] = {}
    expected_indexes: dict[int, int] = {}
    bounded_anchors = anchors | {-1: -1, len(new_texts): len(old_texts)}
    for is_anchored, index_group in groupby(range(len(new_texts)), anchors.__contains__):
        if is_anchored:
            continue
        new_indexes = list(index_group)
        gap_start = bounded_anchors[new_indexes[0] - 1] + 1
        old_indexes = range(gap_start, gap_start + len(new_indexes))
        is_same_gap = bounded_anchors[new_indexes[-1] + 1] == old_indexes.stop
        if anchors and is_same_gap and used_indexes.isdisjoint(old_indexes):
            pairs.update(zip(new_indexes, old_indexes, strict=True))
            used_indexes.update(old_indexes)
        else:
            expected_indexes.update(zip(new_indexes, old_indexes, strict=True))
    free_indexes = [index for index in range(len(old_texts)) if index not in used_indexes]
    candidates = []
    for new_index, expected_index in expected_indexes.items():
        start = max(bisect_left(free_indexes, expected_index) - _WINDOW_SIZE // 2, 0)
        for old_index in free_indexes[start : start + _WINDOW_SIZE]:
            similarity = _compute_similarity(new_texts[new_index], old_texts[old_index])
            if similarity >= MIN_SIMILARITY:
                distance = abs(old_index - expected_index)
                candidates.append((-similarity, distance, new_index, old_index))
    for *_, new_index, old_index in sorted(candidates):
        if new_index not in pairs and old_index not in used_indexes:
            pairs[new_index] = old_index
            used_indexes.add(old_index)
    return pairs


def _compute_similarity(first_text: str, second_text: str) -> float:
    """Return the Dice coefficient of the character trigrams of `first_text` and `second_text`."""
    first_set, second_set = _list_trigrams(first_text), _list_trigrams(second_text)
    return 2 * len(first_set & second_set) / (len(first_set) + len(second_set))


@lru_cache(maxsize=4 * _WINDOW_SIZE)
def _list_trigrams(text: str) -> frozenset[str]:
    padded_text = f"  {text.casefold()} "
    return frozenset(padded_text[index : index + 3] for index in range(len(padded_text) - 2))
