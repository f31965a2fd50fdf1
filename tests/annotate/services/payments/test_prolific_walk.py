"""Short random walks of Prolific events. tests/soak/soak_prolific.py runs many more seeds."""

import pytest

from tests.support.prolific_walk import ProlificWalk


@pytest.mark.parametrize(("seed", "has_token"), [(1, True), (3, False), (5, False)])
def test_the_site_agrees_with_prolific_along_a_random_walk(db, prolific, seed, has_token):
    event_counts = ProlificWalk(prolific, seed, has_token).run_steps(20)

    assert event_counts["filled batches"] == 1
