import re

from dev import REPO
from tests.static.docs import pages
from tests.static.docs.reasons import reasons


def test_it_explains_every_reason_that_the_operator_gives_and_no_other():
    rows = pages.rows(REPO / "docs/troubleshooting.md", "Reason")
    assert {reason for row in rows for reason in re.findall(r"`(\w+)`", row[0])} == reasons()
