import pytest

from annotate.models.items import Purpose
from annotate.models.studies import Role, Study
from annotate.services import studies
from annotate.services.assignments.submissions import close_batch
from protocols.errors import InputError
from tests.support.dashboard import build_url, sign_in_user
from tests.support.studies import (
    complete_hits,
    make_batch,
    make_study,
    run_jobs,
    start_worker_session,
)

pytestmark = pytest.mark.django_db


@pytest.fixture
def owner_client():
    return sign_in_user("ada")


@pytest.fixture
def study(owner_client):
    return make_study(owner=owner_client.user)


def get_roles(study):
    return dict(study.memberships.values_list("user__username", "role"))


def test_a_new_hit_cap_applies_immediately_and_is_logged(owner_client, study):
    make_batch(study)
    owner_client.post(
        build_url("settings", study), {"name": "Main", "hit_cap": 1, "currency": "GBP"}
    )

    study.refresh_from_db()
    assert (study.name, study.currency) == ("Main", "USD")
    assert len(complete_hits(start_worker_session(study))) == 1
    assert study.events.filter(action="set the cap on HITs per worker to 1").exists()


@pytest.mark.parametrize(
    "invalid_setting",
    [
        {"name": " "},
        {"name": "two\nlines"},
        {"contact": "x" * 201},
        {"consent": "\0"},
        {"hit_cap": 0},
        {"currency": "$"},
        {"currency": "GBP"},
        {"budget": 1},
    ],
    ids=str,
)
def test_an_invalid_update_changes_no_setting(study, invalid_setting):
    make_batch(study, reward=10)
    initial_study_fields = Study.objects.values().get()
    with pytest.raises(InputError):
        studies.update_study(study, "ada", **{"contact": "lab"} | invalid_setting)
    assert Study.objects.values().get() == initial_study_fields


def test_an_owner_adds_changes_and_removes_a_member(owner_client, study):
    member_client = sign_in_user("bo")
    owner_client.post(build_url("member", study), {"username": "Bo", "role": Role.EDITOR.value})
    promotion_data = {"username": "bo", "role": Role.OWNER.value, "change": ""}
    assert member_client.post(build_url("member", study), promotion_data).status_code == 403
    owner_client.post(build_url("member", study), promotion_data)
    assert get_roles(study) == {"ada": Role.OWNER, "bo": Role.OWNER}
    owner_client.post(build_url("member", study), {"username": "bo", "remove": ""})
    assert member_client.get(build_url("study", study)).status_code == 404


def test_a_viewer_can_leave_but_remove_nobody_else(study):
    viewer_client = sign_in_user("vi", study, Role.VIEWER)
    assert (
        viewer_client.post(
            build_url("member", study), {"username": "ada", "remove": ""}
        ).status_code
        == 403
    )
    assert viewer_client.post(
        build_url("member", study), {"username": "vi", "remove": ""}
    ).url == build_url("studies")
    assert get_roles(study) == {"ada": Role.OWNER}


@pytest.mark.parametrize(
    "membership_change", [{"remove": ""}, {"role": Role.EDITOR.value, "change": ""}], ids=str
)
def test_a_study_keeps_its_last_active_owner(owner_client, study, membership_change):
    sign_in_user("gone", study, Role.OWNER, is_active=False)
    response = owner_client.post(
        build_url("member", study), {"username": "ada"} | membership_change, follow=True
    )
    assert "needs an owner" in response.text
    assert get_roles(study)["ada"] == Role.OWNER


@pytest.mark.parametrize(
    "form_data", [{"username": "nobody", "role": 1}, {"username": "ada"}], ids=str
)
def test_an_unknown_name_or_role_shows_an_error(owner_client, study, form_data):
    assert (
        'class="notice bad"'
        in owner_client.post(build_url("member", study), form_data, follow=True).text
    )


def test_sharing_a_command_line_study_keeps_its_administrators(owner_client):
    study = make_study()
    administrator_client, _ = (
        sign_in_user(username, is_superuser=True) for username in ("root", "second")
    )
    administrator_client.post(
        build_url("member", study), {"username": "ada", "role": Role.VIEWER.value}
    )
    assert get_roles(study) == {"root": Role.OWNER, "second": Role.OWNER, "ada": Role.VIEWER}


def test_a_clone_has_the_items_and_settings_but_no_batches_or_workers(study):
    studies.update_study(study, "ada", contact="lab", hit_cap=5)
    study.items.filter(key="s1:3").update(purpose=Purpose.GOLD, expected={"kind": ["true"]})
    study.items.filter(key="s2:3").update(purpose=Purpose.RETIRED)
    make_batch(study)
    complete_hits(start_worker_session(study))

    editor_client = sign_in_user("ed", study, Role.EDITOR)
    editor_client.post(build_url("clone", study), {"clone-name": "Again", "clone-items": "on"})
    run_jobs()

    cloned_study = Study.objects.get(name="Again")
    assert (cloned_study.protocol, cloned_study.contact, cloned_study.hit_cap) == (
        study.protocol,
        "lab",
        5,
    )
    assert get_roles(cloned_study) == {"ed": Role.OWNER}
    field_names = ("key", "text", "marks", "purpose", "expected")
    cloned_items, original_items = (
        list(compared_study.items.order_by("key").values(*field_names))
        for compared_study in (cloned_study, study)
    )
    assert cloned_items == [item for item in original_items if item["key"] != "s2:3"]
    assert not cloned_study.items.exclude(batch=None).exists()
    assert not cloned_study.workers.exists()


def test_only_a_closed_study_is_archived_and_it_can_be_restored(owner_client, study):
    batch = make_batch(study)
    assert (
        "Close batch 1 before" in owner_client.post(build_url("archive", study), follow=True).text
    )
    close_batch(batch, "ada")

    owner_client.post(build_url("archive", study))
    assert study.key not in owner_client.get(build_url("studies")).text
    assert study.key in owner_client.get(f"{build_url('studies')}?archived").text

    owner_client.post(build_url("archive", study), {"restore": ""})
    assert study.key in owner_client.get(build_url("studies")).text


def test_adding_an_existing_member_keeps_their_role(owner_client, study):
    sign_in_user("bo", study, Role.OWNER)

    form_data = {"username": "Bo", "role": Role.VIEWER.value}
    response = owner_client.post(build_url("member", study), form_data, follow=True)

    assert "already a member, with the role of owner" in response.text
    assert get_roles(study)["bo"] == Role.OWNER
