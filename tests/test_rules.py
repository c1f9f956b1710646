import re

import pytest

from trtlab._knowledge.catalog import recognize, rules

EXAMPLES = [(rule.id, example) for rule in rules().values() for example in rule.examples]


@pytest.mark.parametrize(("rule", "example"), EXAMPLES, ids=[rule for rule, _ in EXAMPLES])
def test_each_example_is_explained_by_its_own_rule(rule, example):
    op, text = re.fullmatch(r"(?:(\w+)\|)?(.*)", example).groups()
    assert recognize(text, op or "").rule.id == rule


def test_every_rule_that_matches_text_has_an_example():
    assert [rule.id for rule in rules().values() if rule.match and not rule.examples] == []


@pytest.mark.parametrize(
    "text", ["Error Code 2: Internal Error (Assertion frobnicated failed. )", "[E] Error Code 1: Myelin (New words)"]
)
def test_a_severity_or_an_error_code_explains_nothing(text):
    assert recognize(text) is None
