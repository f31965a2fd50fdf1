import pytest
from hypothesis import given
from hypothesis import strategies as st

from annotate.marketplaces import get_account
from annotate.marketplaces.values import (
    Requirement,
    format_amount,
    format_money,
    parse_amount,
    parse_requirement,
)
from protocols.errors import InputError


@given(st.integers(0, 999_999_999))
def test_an_amount_round_trips(cents):
    assert parse_amount(format_amount(cents)) == cents


@pytest.mark.parametrize(
    ("amount_text", "cents"), [("0.29", 29), (" $1.5", 150), ("0,50", 50), (".5", 50), ("30", 3000)]
)
def test_amounts_are_parsed_as_major_currency_units(amount_text, cents):
    assert parse_amount(amount_text, "USD") == cents


@pytest.mark.parametrize("amount_text", ["", "-1", "0.005", "1,200", "1e3", "nan", "50c", "£1"])
def test_a_malformed_amount_is_rejected(amount_text):
    with pytest.raises(InputError):
        parse_amount(amount_text, "USD")


def test_money_is_shown_with_its_currency():
    assert [format_money(123456, "GBP"), format_money(5, "CHF")] == ["£1,234.56", "0.05 CHF"]


def test_a_range_may_be_open_at_either_end():
    assert parse_requirement("age = ..65") == Requirement("age", upper=65)


@pytest.mark.parametrize(
    "requirement_text", ["", "=US", "country=", "age=..", "age=65..18", "age>=18"]
)
def test_a_malformed_requirement_is_rejected(requirement_text):
    with pytest.raises(InputError):
        parse_requirement(requirement_text)


@pytest.mark.parametrize(
    ("endpoint", "is_live_requested", "expected_is_live"),
    [
        ("", False, False),
        ("", True, True),
        ("http://127.0.0.1:9", True, False),
        ("https://MTURK-REQUESTER.us-east-1.amazonaws.com:443/", False, True),
    ],
)
def test_only_the_production_host_is_live(
    monkeypatch, endpoint, is_live_requested, expected_is_live
):
    monkeypatch.setenv("CROWDSEM_MTURK_ENDPOINT", endpoint)

    assert get_account("mturk", live=is_live_requested).is_live == expected_is_live


def test_an_endpoint_with_a_password_is_rejected_without_echoing_it(monkeypatch):
    monkeypatch.setenv("CROWDSEM_MTURK_ENDPOINT", "http://lab:hunter2@127.0.0.1:9")

    with pytest.raises(InputError) as exception_info:
        get_account("mturk")

    assert "hunter2" not in str(exception_info.value)
