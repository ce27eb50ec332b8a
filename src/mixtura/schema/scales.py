"""The order of the answers of common English rating scales."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import product

from mixtura.schema.categories import Category

# A scale lists its levels from low to high. Synonyms are separated by "|", and no item may use two of one level.
_NEUTRAL = (
    "neutral|neither|undecided|neither {0} nor {1}|neither {1} nor {0}|neither {0} or {1}|neither {1} or {0}"
)
_INTENSIFIERS = (
    "slightly|a little|mildly",
    "somewhat|fairly|rather|tend to",
    "moderately",
    "mostly|quite",
    "",
    "very|strongly|highly",
    "extremely|completely|totally|very strongly|definitely",
)
_OPPOSITES = (
    ("disagree", "agree"),
    ("dissatisfied", "satisfied"),
    ("unsatisfied", "satisfied"),
    ("unlikely", "likely"),
    ("unimportant", "important"),
    ("unhappy", "happy"),
    ("uncomfortable", "comfortable"),
    ("disapprove", "approve"),
    ("oppose", "support"),
    ("oppose", "favor"),
    ("oppose", "favour"),
    ("dislike", "like"),
    ("difficult", "easy"),
    ("negative", "positive"),
    ("inaccurate", "accurate"),
    ("false", "true"),
)
_QUALITIES = (
    "important satisfied likely confident interested concerned worried useful helpful familiar happy well"
)
_UNIPOLAR = (
    "not at all {0}|not {0} at all|not at all, not {0}, not very {0}|not too {0}|not so {0}, "
    "slightly {0}|a little {0}, somewhat {0}, moderately {0}|fairly {0}, quite {0}, {0}, very {0}, extremely {0}"
)
_SCALES = (
    "never|none of the time, almost never|hardly ever|very rarely, rarely|seldom|a little of the time, occasionally, "
    "sometimes|some of the time, about half the time, fairly often, often|frequently, very often|very frequently, "
    "usually|most of the time, almost always, always|all of the time|all the time",
    "never, yearly|annually, quarterly, monthly, weekly, daily, hourly",
    "never, less than once a month, once a month, several times a month, once a week, several times a week, "
    "once a day|every day|daily, several times a day",
    "not at all, several days, more than half the days, nearly every day",
    "none|not at all, very little, a little|a little bit|little|slightly, some|somewhat, moderately|a moderate amount, "
    "quite a bit|quite a lot, a lot|much|very, very much|a great deal, extremely|completely",
    "terrible, very poor|very bad, poor|bad, below average, fair, average|acceptable|ok|okay|neutral, above average, "
    "good, very good, excellent, outstanding",
    "none, very low, low, medium|moderate|middle|average, high, very high",
    "none|absent, minimal|very mild, mild, moderate, moderately severe, severe, very severe, extreme",
    "very small, small, medium, large, very large",
    "much worse, worse, somewhat worse|slightly worse, the same|same|about the same|no change, "
    "somewhat better|slightly better, better, much better",
    "definitely not, probably not, no, maybe|possibly|might or might not, yes, probably|probably yes, "
    "definitely|definitely yes",
)
_NUMBERED = re.compile(r"\s*([-+]?\d+(?:\.\d+)?)\s*(?:$|[-–=:.)]\s*[^\W\d])")  # "2 weeks" may follow "3 days"


def _parse_scale(scale: str) -> dict[str, int]:
    return {answer: rank for rank, level in enumerate(scale.split(", ")) for answer in level.split("|")}


def _make_bipolar_scale(low: str, high: str) -> dict[str, int]:
    ranks = dict.fromkeys(_NEUTRAL.format(low, high).split("|"), 0)
    for (rank, adverbs), (sign, word) in product(enumerate(_INTENSIFIERS, 1), [(-1, low), (1, high)]):
        for adverb in adverbs.split("|"):
            ranks[f"{adverb} {word}".strip()] = ranks[f"{word} {adverb}".strip()] = sign * rank
    return ranks


@cache
def _list_scales() -> list[dict[str, int]]:
    return [
        *(_make_bipolar_scale(*words) for words in _OPPOSITES),
        *(_parse_scale(_UNIPOLAR.format(word)) for word in _QUALITIES.split()),
        *map(_parse_scale, _SCALES),
    ]


def order_answers[Answer: Category](answers: Sequence[Answer]) -> list[Answer] | None:
    """Sort the distinct answers of an item from low to high.

    Parameters
    ----------
    answers : numbers, text that starts with a number ("1 - Never"), or the answers of one known scale
        Case, spacing and punctuation are ignored.

    Returns
    -------
    The sorted answers. None if their order is unknown, as when one is "Don't know" or two have the same rank.
    """
    numbers = [_read_number(answer) for answer in answers]
    texts = [" ".join(re.findall(r"[^\W_]+", str(answer).casefold())) for answer in answers]
    rankings: list[Sequence[float | None]] = [
        numbers,
        *([scale.get(text) for text in texts] for scale in _list_scales()),
    ]
    for ranks in rankings:
        by_rank = {rank: answer for rank, answer in zip(ranks, answers, strict=True) if rank is not None}
        if len(by_rank) == len(answers):
            return [by_rank[rank] for rank in sorted(by_rank)]
    return None


def _read_number(answer: Category) -> float | None:
    if not isinstance(answer, str):
        return answer
    match = _NUMBERED.match(answer)
    return float(match[1]) if match else None
