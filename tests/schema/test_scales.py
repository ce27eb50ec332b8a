"""The order of the answers of rating scales."""

import pytest

from mixtura.schema.scales import order_answers


@pytest.mark.parametrize(
    "scale",
    [
        "Strongly Disagree/disagree/Neither agree nor disagree/AGREE/Strongly agree.",
        "Disagree strongly/Disagree a little/Neutral/Agree a little/Agree strongly",
        "Very dissatisfied/Somewhat dissatisfied/Satisfied/Extremely satisfied",
        "Not at all important/Slightly important/Important/Very important",
        "Never/Rarely/Sometimes/Often/Always",
        "Not at all/Several days/More than half the days/Nearly every day",
        "None/A little/Some/A lot/A great deal",
        "Poor/Fair/Good/Very good/Excellent",
        "low/medium/high",
        "No/Maybe/Yes",
        "-1/2/9 - high/10 = highest",
    ],
)
def test_known_scale_is_ordered(scale):
    expected = scale.split("/")
    assert order_answers(sorted(expected)) == order_answers(expected[::-1]) == expected


@pytest.mark.parametrize(
    "answers", ["red/green", "Agree/Disagree/Don't know", "Rarely/Seldom/Often", "3 days/2 weeks"]
)
def test_unknown_order_gives_none(answers):
    assert order_answers(answers.split("/")) is None
