"""Background questions, practice and the qualification test, through the worker's pages."""

import html
import re

import pytest
from django.utils.html import strip_tags

from annotate.models.assignments import Assignment
from annotate.models.quality import BackgroundAnswer, Trial, TrialItem
from annotate.services.assignments import claims
from annotate.services.studies import clone_study
from annotate.services.workers import control_items, enrollment, screening
from protocols.errors import InputError
from protocols.loading import read_protocol_source
from protocols.question_types import Confidence
from protocols.wording import Wording
from tests.support.dashboard import sign_in_user
from tests.support.forms import HtmlForm
from tests.support.quality import (
    build_trial_form,
    create_background_question,
    create_control_items,
    get_worker,
)
from tests.support.studies import make_batch, make_study, run_jobs, start_worker_session

pytestmark = pytest.mark.django_db
WORDING = Wording()


class ScreeningClient:
    """A new worker's HTTP client. `text`, `status_code` and `url` describe the current page."""

    def __init__(self, client, study):
        self.client, self.session = client, start_worker_session(study)
        self.open_session()

    def open_session(self):
        return self._record_response(self.client.get(f"/w/{self.session.token}/", follow=True))

    def submit_form(self, form_data=None, url=None):
        return self._record_response(
            self.client.post(url or self.url, form_data or {}, follow=True)
        )

    def _record_response(self, response):
        assert not response.cookies
        self.text, self.status_code = response.text, response.status_code
        if response.redirect_chain:
            self.url = response.redirect_chain[-1][0]
        return self.text

    @property
    def has_hit(self):
        return WORDING.submit_and_continue in self.text


@pytest.fixture
def study():
    study = make_study(count=30)
    make_batch(study, sample=20)
    return study


def test_start_screening_takes_one_query_if_the_study_has_no_steps(
    study, django_assert_num_queries
):
    enrolled_worker = enrollment.enroll_worker(study.pk, "link")

    with django_assert_num_queries(1):
        assert screening.start_screening(enrolled_worker) == "active"


def test_steps_are_served_in_order_before_any_slot_is_claimed(client, study):
    question = create_background_question(study)
    create_control_items(study, "practice", 2)
    create_control_items(study, "test", 2)
    worker_client = ScreeningClient(client, study)

    assert "Native language?" in worker_client.text
    assert "Practice 1 / 2" in worker_client.submit_form({question.field_name: "English"})
    worker_client.submit_form(build_trial_form(1, correct_count=0))
    assert "Practice 2 / 2" in worker_client.submit_form()
    worker_client.submit_form(build_trial_form(1, correct_count=3))
    assert WORDING.test_introduction in worker_client.submit_form()
    assert WORDING.passed in worker_client.submit_form(build_trial_form(2, correct_count=6))
    assert claims.claim_assignment(worker_client.session) is None
    assert not Assignment.objects.exists()
    worker_client.submit_form()
    assert worker_client.has_hit


def test_an_answer_that_screens_out_is_final(client, study):
    field_name = create_background_question(study, screens_out=["Other"]).field_name
    worker_client = ScreeningClient(client, study)
    form_url = worker_client.url

    assert WORDING.screened_out in worker_client.submit_form({field_name: "Other"})
    assert WORDING.screened_out in worker_client.submit_form({field_name: "English"}, form_url)
    assert BackgroundAnswer.objects.get().text == "Other"


def test_a_missing_background_answer_keeps_the_others(client, study):
    choice_question, text_question = (
        create_background_question(study),
        create_background_question(study, "Dialect?", options=()),
    )
    create_background_question(study, "Age?", options=(), required=False)
    worker_client = ScreeningClient(client, study)

    page_html = worker_client.submit_form(
        {choice_question.field_name: "Klingon", text_question.field_name: '"Sc\0ots'}
    )

    assert worker_client.status_code == 400
    assert page_html.count(WORDING.background_gap) == 1
    assert 'value="&quot;Sc' in page_html
    worker_client.submit_form(
        {choice_question.field_name: "English", text_question.field_name: " Sc\0ots "}
    )
    assert worker_client.has_hit
    column_names, rows = screening.build_background_table(study)
    assert column_names == ["annotator", "1. Native language?", "2. Dialect?", "3. Age?"]
    assert list(rows) == [["w0001", "English", "Scots", ""]]


def test_practice_shows_expected_answers_only_after_submission(client, study):
    create_control_items(
        study, "practice", 1, {"particular": ["true"], "kind": ["false"]}, "One *dog*."
    )
    worker_client = ScreeningClient(client, study)
    assert WORDING.expected_answer not in worker_client.text
    assert "One <em>dog</em>" not in worker_client.text

    page_html = worker_client.submit_form(build_trial_form(1, correct_count=1))

    assert page_html.count(WORDING.expected_answer) == 2
    assert page_html.index(">Right<") < page_html.index(">Not as expected<")
    assert "One <em>dog</em>" in page_html
    assert worker_client.open_session() == page_html


def test_practice_feedback_fills_in_attribute_placeholders(client, study):
    protocol_source = study.protocol_source.replace("[items]", '[items]\ncolumns = ["gloss"]')
    study.protocol_source = protocol_source.replace("The noun {argument}", "The {gloss} {argument}")
    study.save()
    study.items.update(attributes={"gloss": "<animal>"})
    create_control_items(study, "practice", 1)
    worker_client, expected_html = (
        ScreeningClient(client, study),
        "The <bdi>&lt;animal&gt;</bdi> <mark",
    )

    assert expected_html in worker_client.text
    assert expected_html in worker_client.submit_form(build_trial_form(1, correct_count=1))


@pytest.mark.parametrize("purpose", ["gold", "test"])
def test_a_form_does_not_depend_on_the_expected_answers(client, study, purpose):
    (item,) = create_control_items(study, purpose, 1)
    worker_client = ScreeningClient(client, study)
    initial_html = worker_client.text

    control_items.save_control_item(item, purpose, {"kind": ["true"]}, "A secret.", "tester")

    assert item.text[-10:] in initial_html
    assert worker_client.open_session() == initial_html


@pytest.mark.parametrize(
    ("correct_counts", "expected_status"),
    [([21], "active"), ([20, 21], "active"), ([20, 20], "screened_out")],
)
def test_the_pass_mark_must_be_reached_in_one_of_two_attempts(
    client, study, correct_counts, expected_status
):
    create_control_items(study, "test", 10)
    worker_client = ScreeningClient(client, study)

    for attempt_index, attempt_correct_count in enumerate(correct_counts):
        assert (WORDING.last_attempt in worker_client.text) == (attempt_index == 1)
        assert WORDING.expected_answer not in worker_client.submit_form(
            build_trial_form(10, correct_count=attempt_correct_count)
        )
        worker_client.submit_form()

    assert get_worker(worker_client.session).status == expected_status
    assert worker_client.has_hit == (expected_status == "active")
    assert list(Trial.objects.values_list("correct_count", "question_count")) == [
        (attempt_correct_count, 30) for attempt_correct_count in correct_counts
    ]


def test_an_old_form_or_a_second_consent_gives_no_third_attempt(client, study):
    create_control_items(study, "test", 1)
    worker_client = ScreeningClient(client, study)
    form_urls = []
    for _ in range(2):
        form_urls.append(worker_client.url)
        worker_client.submit_form(build_trial_form(1, correct_count=0))
        worker_client.submit_form()

    enrollment.record_consent(get_worker(worker_client.session), "Again.")

    for url in (*form_urls, form_urls[0].replace("test-1", "test-3")):
        assert WORDING.screened_out in worker_client.submit_form(
            build_trial_form(1, correct_count=3), url
        )
    assert Trial.objects.count() == 2


def test_an_incomplete_or_repeated_form_uses_no_attempt(client, study):
    create_control_items(study, "test", 1)
    worker_client = ScreeningClient(client, study)
    first_url = worker_client.url

    assert HtmlForm(worker_client.submit_form({"1.kind": "true"})).checked == {"1.kind": "true"}
    assert worker_client.status_code == 400
    worker_client.submit_form(build_trial_form(1, correct_count=0))
    assert WORDING.not_passed in worker_client.submit_form(
        build_trial_form(1, correct_count=0), first_url
    )
    worker_client.submit_form()
    assert WORDING.last_attempt in worker_client.submit_form(
        build_trial_form(1, correct_count=0), first_url
    )


def test_the_second_attempt_prefers_unserved_items(client, study):
    create_control_items(study, "test", 6)
    control_items.set_test_rules(study, 100, 3, "tester")
    worker_client = ScreeningClient(client, study)

    worker_client.submit_form(build_trial_form(3, correct_count=8))
    worker_client.submit_form()

    served_item_ids = TrialItem.objects.values_list("item", flat=True)
    assert len(served_item_ids) == len(set(served_item_ids)) == 6


def test_an_attempt_is_graded_by_the_items_and_pass_mark_at_its_start(client, study):
    kept_item, retired_item = create_control_items(study, "test", 2)
    worker_client = ScreeningClient(client, study)
    create_control_items(study, "test", 1)
    control_items.set_test_rules(study, 100, None, "tester")
    control_items.remove_control_item(retired_item, "tester")

    assert WORDING.passed in worker_client.submit_form(build_trial_form(2, correct_count=6))
    assert Trial.objects.values_list("question_count", "pass_mark").get() == (3, 70)
    assert kept_item.trials.get().answers == {
        "particular": "true",
        "kind": "false",
        "abstract": "false",
    }


def test_steps_added_later_do_not_apply_to_active_workers(client, study):
    worker_client = ScreeningClient(client, study)
    create_background_question(study)
    enrollment.record_consent(get_worker(worker_client.session), "Sent again.")

    worker_client.open_session()

    assert worker_client.has_hit
    assert not hasattr(get_worker(worker_client.session), "screening")


def test_waiving_admits_a_worker_who_was_screened_out(client, study):
    field_name = create_background_question(study, screens_out=["Other"]).field_name
    worker_client = ScreeningClient(client, study)
    worker_client.submit_form({field_name: "Other"})

    screening.waive_screening(get_worker(worker_client.session), "tester")

    worker_client.open_session()
    assert worker_client.has_hit
    with pytest.raises(InputError, match="no screening to waive"):
        screening.waive_screening(get_worker(worker_client.session), "tester")


def test_every_phrase_comes_from_the_protocol(client):
    protocol_source = read_protocol_source("genericity-argument") + "\n[wording]\n"
    study = make_study(
        protocol_source + "".join(f'{phrase_key} = "§"\n' for phrase_key in Wording.model_fields)
    )
    field_name = create_background_question(study, "1", ("2", "3")).field_name
    create_background_question(study, "4", (), required=False)
    create_control_items(study, "practice", 1, explanation="5")
    create_control_items(study, "test", 1)
    make_batch(study)
    worker_client = ScreeningClient(client, study)
    form_submissions = [
        {},
        {field_name: "2"},
        build_trial_form(1, 1),
        {},
        build_trial_form(1, 0),
        {},
        build_trial_form(1, 3),
    ]

    page_texts = [worker_client.text, *map(worker_client.submit_form, form_submissions)]

    allowed_words = set(
        re.findall(r"[A-Za-z]+", protocol_source + " does not dog barked at number The How")
    )
    allowed_words |= set(re.findall(r"[a-z]+", " ".join(Confidence().labels)))
    for page_html in page_texts:
        assert (
            set(re.findall(r"[A-Za-z]+", html.unescape(strip_tags(page_html.replace("<", " <")))))
            <= allowed_words
        )


@pytest.mark.parametrize(
    ("question_fields", "expected_message"),
    [
        ({"text": " "}, "1 to 500 characters"),
        ({"options": ["Only"]}, "from 2 to 100 options"),
        ({"screens_out": ["other"]}, "not one of the options"),
        ({"screens_out": ["English", "Other"]}, "no worker would be eligible"),
        ({"screens_out": ["Other"], "required": False}, "must be required"),
    ],
)
def test_an_invalid_question_is_rejected(study, question_fields, expected_message):
    with pytest.raises(InputError, match=expected_message):
        create_background_question(study, **question_fields)


def test_an_answered_question_is_immutable_and_keeps_its_answers(client, study):
    question = create_background_question(study)
    ScreeningClient(client, study).submit_form({question.field_name: "English"})

    question.text, question.options = "Other words?", []
    with pytest.raises(InputError, match="have answered"):
        screening.save_question(question, "tester")
    screening.remove_question(question.study, question.pk, "tester")

    assert BackgroundAnswer.objects.get().question.text == "Native language?"
    assert ScreeningClient(client, study).has_hit


def test_delete_quality_records_removes_all_screening_rows(client, study):
    question = create_background_question(study)
    create_control_items(study, "test", 1)
    worker_client = ScreeningClient(client, study)
    worker_client.submit_form({question.field_name: "English"})

    screening.delete_quality_records(get_worker(worker_client.session))

    assert not BackgroundAnswer.objects.exists()
    assert not TrialItem.objects.exists()
    assert not hasattr(get_worker(worker_client.session), "screening")


def test_a_clone_copies_the_screening_settings(study):
    create_background_question(study, screens_out=["Other"])
    create_control_items(study, "practice", 1, explanation="Because.")
    control_items.set_test_rules(study, 85, 4, "tester")
    study.refresh_from_db()

    cloned_study = clone_study(study, "Again", sign_in_user("ada").user)
    run_jobs()

    cloned_study.refresh_from_db()
    assert (cloned_study.pass_mark, cloned_study.test_size) == (85, 4)
    assert cloned_study.background_questions.get().screens_out == ["Other"]
    assert cloned_study.items.get(purpose="practice").explanation == "Because."
