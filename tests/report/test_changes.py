import re

import numpy as np
import pytest

import rto_tf

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::rto_tf.RTOWarning")]

OLD = rto_tf.Policy(thresholds={"F": 0, "M": 0}, gamma=0)
NEW = OLD.replace(thresholds={"F": -0.4, "M": 0})
SCORES = np.linspace(0, 1, 2000)
SEX = ["F", "M"] * 998 + ["<b>"] * 4


def test_the_section_shows_who_changed_and_its_limit_joins_the_verdict():
    changes = rto_tf.compare(OLD, NEW, SCORES, SEX)
    audit = rto_tf.audit(NEW, SCORES, SEX)
    page = rto_tf.Report(audit, changes=changes, max_gap=1, max_changed_share=0.05).html
    assert "1 of 2 limits is breached." in page
    table = page.split('id="changes-by-group"')[1].split("</table>")[0]
    rows = [" ".join(re.sub("<[^>]*>", " ", row).split()) for row in table.split("<tr>")[2:]]
    assert rows[0] == "&lt;b&gt; 4 Too few people to show"
    assert rows[1].startswith("F 998 20.0% 20.0% 0.0% old: yes above 0.5, otherwise no new: yes")
    # A row of totals would give the tiny group away.
    assert len(rows) == 3


def test_changes_of_another_policy_and_a_limit_on_none_are_refused():
    audit = rto_tf.audit(NEW, SCORES, SEX)
    with pytest.raises(ValueError, match="the old policy first"):
        rto_tf.Report(audit, changes=rto_tf.compare(NEW, OLD, SCORES, SEX))
    with pytest.raises(ValueError, match="`max_changed_share` needs"):
        rto_tf.Report(audit, max_changed_share=0.1)
