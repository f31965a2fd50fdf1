import io
from collections import Counter

import pandas as pd
import pytest

from analysis import export
from annotate.services.assignments.claims import claim_assignment
from annotate.services.batches.lifecycle import create_batch
from annotate.services.batches.planning import build_plan
from annotate.services.batches.requests import LaunchRequest, Terms
from annotate.services.items import add_items
from annotate.services.results.analyses import take_snapshot
from annotate.services.results.frames import load_responses
from protocols.errors import InputError
from tests.support.studies import (
    build_items,
    make_batch,
    make_study,
    make_top_up,
    start_worker_session,
    submit_random_answers,
)

pytestmark = pytest.mark.django_db


@pytest.fixture
def study():
    study = make_study(count=0)
    add_items(study, build_items(80, split="train") + build_items(25, first=81, split="dev"))
    return study


def plan_batch(study, **request_data):
    return build_plan(study, LaunchRequest.from_dict(request_data))


def test_hits_have_ten_shuffled_items_and_the_partial_hit_is_last(study):
    plan = plan_batch(study)

    assert [len(hit.item_ids) for hit in plan.hits] == [10] * 10 + [5]
    assert sorted(plan.item_ids) == sorted(study.items.values_list("pk", flat=True))
    assert plan.item_ids != sorted(plan.item_ids)


def test_redundancy_differs_by_split(study):
    plan = plan_batch(study, redundancy=" Train = 1, dev=4")

    splits_by_item_id = dict(study.items.values_list("pk", "split"))
    redundancies = {
        (splits_by_item_id[pk], hit.slot_count) for hit in plan.hits for pk in hit.item_ids
    }
    assert redundancies == {("train", 1), ("dev", 4)}


def test_a_hit_cap_increases_the_required_worker_count(study):
    plan = plan_batch(study, redundancy="3")

    assert [plan.count_required_workers(hit_cap) for hit_cap in (None, 20, 2)] == [3, 3, 17]


def test_the_plan_does_not_depend_on_import_order():
    def list_planned_keys(items):
        study = make_study(count=0)
        add_items(study, items)
        keys_by_id = dict(study.items.values_list("pk", "key"))
        return [keys_by_id[pk] for pk in plan_batch(study, sample=15).item_ids]

    assert list_planned_keys(build_items(40)) == list_planned_keys(build_items(40)[::-1])


def test_unsaved_items_are_planned_as_if_they_were_stored(study):
    unsaved_items = build_items(30, first=200, split="test")
    item_keys = {*study.items.values_list("key", flat=True), *(item.id for item in unsaved_items)}
    request = LaunchRequest(sample=50, stratify="split", seed=7, split_redundancy={"test": 5})

    plan = build_plan(study, request, item_keys, unsaved_items)

    add_items(study, unsaved_items)
    keys_by_id = dict(study.items.values_list("pk", "key"))
    keys_by_id |= {~index: item.id for index, item in enumerate(unsaved_items)}
    actual_hits, expected_hits = (
        [([keys_by_id[pk] for pk in hit.item_ids], hit.slot_count) for hit in hits]
        for hits in (plan.hits, build_plan(study, request).hits)
    )
    assert actual_hits == expected_hits


def test_the_seed_determines_the_sample(study):
    first_plan, repeated_plan, other_seed_plan = (
        plan_batch(study, sample=30, seed=seed) for seed in (1, 1, 2)
    )

    assert first_plan == repeated_plan
    assert len(set(first_plan.item_ids)) == 30
    assert set(first_plan.item_ids) != set(other_seed_plan.item_ids)


@pytest.mark.parametrize("seed", range(5))
def test_a_stratified_sample_keeps_the_proportions(study, seed):
    plan = plan_batch(study, sample=21, stratify="split", seed=seed)

    split_counts = Counter(study.items.filter(pk__in=plan.item_ids).values_list("split", flat=True))
    assert split_counts == {"train": 16, "dev": 5}


def test_a_plan_excludes_launched_items(study):
    first_plan = plan_batch(study, sample=40)
    create_batch(study, first_plan, Terms(), "tester")
    second_plan = plan_batch(study, sample=1000)
    create_batch(study, second_plan, Terms(), "tester")

    assert (
        len({*first_plan.item_ids, *second_plan.item_ids}) == 105 == 40 + len(second_plan.item_ids)
    )
    with pytest.raises(InputError, match="nothing to launch"):
        plan_batch(study)


def test_a_plan_cannot_be_launched_twice(study):
    plan = plan_batch(study)
    create_batch(study, plan, Terms(), "tester")

    with pytest.raises(InputError, match="just been launched"):
        create_batch(study, plan, Terms(), "tester")
    assert study.batches.count() == 1


def test_a_misspelt_split_is_rejected(study):
    with pytest.raises(InputError, match=r"'trian'.*dev, train"):
        plan_batch(study, redundancy="trian=1,dev=3")


def test_batches_sampled_from_the_same_candidates_are_one_list(study):
    def launch_batch(**request_data):
        return create_batch(study, plan_batch(study, **request_data), Terms(), "tester")

    batches = [launch_batch(sample=10, where={"split": ["train"]}) for _ in range(2)]
    batches.append(launch_batch(where={"split": ["dev"]}))
    batches.append(launch_batch(sample=10))
    add_items(study, build_items(10, first=200))
    batches.append(launch_batch())
    batches.append(make_top_up(study, study.items.values_list("key", flat=True)[:3]))

    assert [batch.list_number for batch in batches] == [1, 1, 3, 1, 5, None]


def test_the_responses_of_a_study_record_their_list(study):
    make_batch(study, redundancy=1, sample=10)
    make_batch(study, redundancy=1, sample=10)
    session = start_worker_session(study)
    for _ in range(2):
        submit_random_answers(session, claim_assignment(session))

    responses = load_responses(study, take_snapshot(study))

    exported_table = pd.read_csv(io.StringIO(export("long", responses)))
    assert exported_table[["batch", "list"]].drop_duplicates().values.tolist() == [[1, 1], [2, 1]]
