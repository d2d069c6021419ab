import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainwarden.api.base import Duration
from trainwarden.protocol.durations import WHOLE_AND_POSITIVE, parse_duration


@pytest.mark.parametrize(("text", "seconds"), [("0s", 0), ("90s", 90), ("1.5h", 5400), ("1d1h30m", 91800)])
def test_parses(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "90", "h", "-1s", "1.s", "1e3s", "1h 30m", "5ms", "1s\n"])
def test_refuses(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


@given(st.from_regex(WHOLE_AND_POSITIVE, fullmatch=True))
def test_whatever_the_crds_accept_is_a_whole_positive_duration(text):
    assert Duration(text).seconds == parse_duration(text) > 0
