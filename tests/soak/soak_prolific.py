"""Random walks of Prolific events. `ProlificWalk` asserts its invariants at each step."""

import os
from collections import Counter

import pytest
from django.db import transaction

from tests.support.prolific_walk import ProlificWalk

WALK_COUNT, STEP_COUNT = int(os.environ.get("WALK_COUNT", "10")), 60


@pytest.mark.parametrize("has_token", [True, False])
def test_the_site_agrees_with_prolific(db, prolific, without_analysis, record_metric, has_token):
    event_counts = Counter()
    for seed in range(WALK_COUNT):
        with transaction.atomic():
            try:
                event_counts += ProlificWalk(prolific, seed, has_token).run_steps(STEP_COUNT)
            except AssertionError as error:
                error.add_note(f"Seed: {seed}")
                raise
            transaction.set_rollback(True)

    mode_label = "with a token" if has_token else "without a token"
    for event_name, event_count in sorted(event_counts.items()):
        record_metric(f"Prolific {mode_label}, {WALK_COUNT} walks: {event_name}", event_count, "")
