"""Tests of answer key corrections: rescored trials, changed results, and the admission of
workers.
"""

import pytest
from click.testing import CliRunner

from annotate.cli import cli
from annotate.models.payments import Payment
from annotate.models.quality import Trial
from annotate.models.studies import Role
from annotate.services import studies
from annotate.services.assignments.sessions import find_session_context
from annotate.services.workers import access_lists, control_items, rescoring, screening
from protocols.errors import InputError
from tests.support.api import ApiClient
from tests.support.dashboard import build_url, sign_in_user
from tests.support.markets import launch_market_batch, poll_batch, start_prolific_study
from tests.support.quality import (
    EXPECTED_ANSWERS,
    build_trial_form,
    create_control_items,
    create_named_session,
    get_worker,
)
from tests.support.results import parse_csv_rows
from tests.support.studies import make_batch, make_study

pytestmark = pytest.mark.django_db
INVERTED_ANSWERS = {"particular": ["false"], "kind": ["true"], "abstract": ["true"]}


@pytest.fixture
def study():
    study = make_study(count=4)
    create_control_items(study, "test", 1)
    return study


def take_test(study, external_id, *correct_counts):
    """Return the session of a new worker, after an attempt with each of `correct_counts`."""
    session = create_named_session(study, external_id)
    for correct_count in correct_counts:
        trial = screening.advance_screening(session)
        form_data = build_trial_form(trial.trial_items.count(), correct_count)
        screening.submit_trial(session, trial, form_data)
        screening.mark_trial_reviewed(session, trial)
    screening.advance_screening(session)
    return session


def set_key(study, expected_answers):
    test_item = control_items.list_control_items(study, "test").first()
    control_items.save_control_item(test_item, "test", expected_answers, "", "ada")


def list_changes(study):
    changes = rescoring.list_result_changes(study)
    return [(change.worker.external_id, change.passes, change.state) for change in changes]


def test_a_corrected_key_rescores_attempts_and_changes_no_status(study):
    take_test(study, "failed", 0, 1)
    take_test(study, "passed", 3)
    take_test(study, "passed-twice", 0, 3)
    take_test(study, "careless", 1, 2)
    statuses = list(study.workers.values_list("status"))

    set_key(study, INVERTED_ANSWERS)

    assert list(Trial.objects.values_list("correct_count", flat=True)) == [3, 2, 0, 3, 0, 2, 1]
    assert list_changes(study) == [("failed", True, "admissible"), ("passed", False, "admitted")]
    assert list(study.workers.values_list("status")) == statuses
    assert study.events.first().action == "rescored 7 test attempts"
    set_key(study, EXPECTED_ANSWERS)
    assert not list_changes(study)


def test_only_workers_who_now_pass_are_admitted(study):
    sessions = [take_test(study, name, 0, 0) for name in ("first", "blocked", "third")]
    take_test(study, "careless", 1, 2)
    access_lists.block_worker(get_worker(sessions[1]), "ada")
    set_key(study, INVERTED_ANSWERS)

    for pseudonym in ("w0002", "w0004", "w0099"):
        with pytest.raises(InputError, match=f"{pseudonym} is not a screened-out worker"):
            rescoring.admit_workers(study, ["w0001", pseudonym], "ada")
    assert list(map(str, rescoring.admit_workers(study, ["w0003"], "ada"))) == ["w0003"]
    assert list(map(str, rescoring.admit_workers(study, None, "ada"))) == ["w0001"]

    statuses = list(study.workers.values_list("status", flat=True))
    assert statuses == ["active", "blocked", "active", "screened_out"]


def test_a_worker_in_screening_keeps_a_pass_under_either_key(study):
    retrying_session, passed_session = take_test(study, "a", 0), take_test(study, "b", 0)
    trial = screening.advance_screening(passed_session)
    screening.submit_trial(passed_session, trial, build_trial_form(1, 3))

    set_key(study, INVERTED_ANSWERS)

    trial = screening.advance_screening(retrying_session)
    screening.submit_trial(retrying_session, trial, build_trial_form(1, 3))
    for session in (retrying_session, passed_session):
        screening.mark_trial_reviewed(session, screening.advance_screening(session))
        assert screening.advance_screening(session) is None
        assert get_worker(session).status == "active"


def test_an_item_counts_only_in_the_attempts_that_preceded_its_retirement(study):
    [retired_item] = create_control_items(study, "test", 1)
    take_test(study, "early", 6)
    late_session = take_test(study, "late")
    control_items.remove_control_item(retired_item, "ada")
    trial = screening.advance_screening(late_session)
    screening.submit_trial(late_session, trial, build_trial_form(2, 6))

    set_key(study, INVERTED_ANSWERS)

    assert list(Trial.objects.values_list("correct_count", "question_count")) == [(3, 6), (0, 3)]


def test_an_open_attempt_is_graded_under_its_own_protocol_version(study):
    make_batch(study)
    session = take_test(study, "early")
    added_question = '[[questions]]\nkey = "animate"\nscale = "does"\ntext = "Alive?"\n'
    studies.update_protocol(study, study.protocol_source + added_question, "ada")
    set_key(study, EXPECTED_ANSWERS | {"animate": ["true"]})

    session = find_session_context(session.token)
    screening.submit_trial(session, screening.advance_screening(session), build_trial_form(1, 3))
    set_key(study, EXPECTED_ANSWERS | {"animate": ["false"]})

    assert list(Trial.objects.values_list("correct_count", "question_count")) == [(3, 3)]


def test_a_prolific_worker_is_admitted_after_the_screen_out_and_keeps_its_payment(prolific, study):
    batch = launch_market_batch("prolific", study)
    submission_id, tab = start_prolific_study(prolific, batch, "p1")
    failing_form = build_trial_form(1, correct_count=0)
    tab.give_consent().submit_form(failing_form).submit_form({}).submit_form(failing_form)
    set_key(study, INVERTED_ANSWERS)
    assert list_changes(study) == [("p1", True, "awaiting_marketplace")]
    assert not rescoring.admit_workers(study, None, "ada")
    prolific.set_status(submission_id, "SCREENED OUT")
    poll_batch(batch)
    payment_rows = list(Payment.objects.values())

    [worker] = rescoring.admit_workers(study, None, "ada")

    assert [row["reason"] for row in payment_rows] == ["Screen-out payment"]
    assert list(Payment.objects.values()) == payment_rows
    assert list_changes(study) == [("p1", True, "admitted")]
    assert not find_session_context(worker.sessions.get().token)


def test_the_dashboard_and_the_api_list_and_admit_workers(study):
    for external_id in ("a", "b", "c"):
        take_test(study, external_id, 0, 0)
    client, api_client = (
        sign_in_user("ada", study, Role.EDITOR),
        ApiClient("bo", study, Role.EDITOR),
    )
    set_key(study, INVERTED_ANSWERS)

    assert "Admit all 3 who now pass" in client.get(build_url("control_items", study, "test")).text
    response = client.post(build_url("admit_workers", study), {"workers": "w0002 "}, follow=True)

    assert "You admitted 1 worker." in response.text
    states = [row["state"] for row in api_client.get("rescored-workers/")["workers"]]
    assert states == ["admissible", "admitted", "admissible"]
    worker_rows = api_client.send("rescored-workers/admit/", workers=["w0003"])["workers"]
    assert [row["state"] for row in worker_rows] == ["admissible", "admitted", "admitted"]


def test_the_command_corrects_the_key_from_a_sheet(study, tmp_path, monkeypatch):
    monkeypatch.setattr("annotate.cli.corrections.open_site", lambda: None)
    session, sheet_path = take_test(study, "a", 0, 0), tmp_path / "key.csv"
    sheet_path.write_text("text,particular\nThe [dog] barked at number 4.,false\n")

    listing = CliRunner().invoke(cli, ["rescore", "Pilot", str(sheet_path)])

    assert [row["state"] for row in parse_csv_rows(listing.stdout)] == ["admissible"]
    assert "add --admit" in listing.stderr
    assert "Admitted w0001." in CliRunner().invoke(cli, ["rescore", "Pilot", "--admit"]).stderr
    assert get_worker(session).status == "active"


def test_repeating_an_admission_changes_nothing(study):
    for external_id in ("a", "b"):
        take_test(study, external_id, 0, 0)
    set_key(study, INVERTED_ANSWERS)
    rescoring.admit_workers(study, ["w0001"], "ada")

    assert not rescoring.admit_workers(study, ["w0001"], "bo")
    assert list(map(str, rescoring.admit_workers(study, ["w0001", "w0002"], "bo"))) == ["w0002"]
