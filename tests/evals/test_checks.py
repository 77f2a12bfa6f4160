import pytest
from toolplait.evals.assertions import AnswerCheck, ValueMatcher


@pytest.mark.parametrize(
    ("expected", "answer", "should_pass"),
    [
        ("paid", "It is PAID.", True),
        ("paid", "It is unpaid.", False),
        ("desk lamp", "A desk\n lamp", True),
        ("ORD-1", "See ORD-12.", False),
        ("$5", "It costs US$5.", True),
        ("$5", "It costs $5.00, or so.", True),
        ("$5", "It costs $5.50, or $5,000.", False),
        ("500 points", "You have 1,500 points.", False),
        ("東京", "会場は東京です", True),
        ("caf", "café", False),
        ("can't refund ORD-1", "I can\u2019t refund ORD\u20111.", True),
        ("Zoë", "Zoe\u0308", True),
        ("==1", "x =1", True),
        (3, "There are 3.", True),
        (3, "There are 13, or 3.5, or 0.3.", False),
        (12, "See ORD-12 and v12.", False),
        (1040.5, "That is $1,040.50.", True),
        (40.5, "That is $1,040.50.", False),
        (5, "It fell to -5.", False),
        (-5, "It fell to -$5.00.", True),
        (7, "It takes 5-7 days.", True),
        ("='sorry' not in answer", "Done.", True),
        ("=findall('o', answer)", "Done.", False),
        ("=json(answer).ok", "not JSON", False),
    ],
)
def test_answer_assertion_matches_at_word_and_number_boundaries(expected, answer, should_pass):
    assert (AnswerCheck(expected).find_mismatch(answer) is None) == should_pass


@pytest.mark.parametrize(
    ("expected", "value", "expected_mismatch"),
    [
        ({"a": {"b": 1}}, {"a": {"b": 1.0, "c": 2}, "d": 3}, None),
        ({"a": {"b": 1}}, {"a": {"b": "1"}}, 'a.b is "1", not 1'),
        ({"a": 1}, {"a": True}, "a is true, not 1"),
        ({"a": None}, {}, None),
        ({"a": [1, 2]}, {"a": [1, 2, 3]}, "a is [1,2,3], not [1,2]"),
        ({"a": [{"n": "=value > 1"}]}, {"a": [{"n": 1}]}, "a[0].n is 1, and =value > 1 is false"),
        ({"a": 1}, "text", 'it is "text", not {"a":1}'),
    ],
)
def test_structural_assertion_reports_the_mismatched_path(expected, value, expected_mismatch):
    assert ValueMatcher(expected).find_mismatch(value) == expected_mismatch
