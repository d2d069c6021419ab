import re
from typing import get_args

from dev import REPO
from tests.static.docs import pages
from trainwarden.decisions.reporting import Reason


def test_it_explains_every_reason_that_the_operator_gives_and_no_other():
    rows = pages.rows(REPO / "docs/troubleshooting.md", "Reason")
    reasons = {reason for enum in get_args(Reason) for reason in enum}
    assert {reason for row in rows for reason in re.findall(r"`(\w+)`", row[0])} == reasons
