"""The usual ways in which people write "not known", for a group and for a decision or a label."""

import functools
import re
import unicodedata
from collections.abc import Collection
from typing import Any, Literal

Meaning = Literal["group", "missing", "either"]

# These say that nobody knows, whatever the rest of the value goes on to explain.
_PHRASE = (
    r"not (?:available|provided|reported|recorded|stated|specified|disclosed|declared|known"
    r"|collected|answered|given|asked|obtained)"
    r"|no (?:answer|response|data|information)"
    r"|(?:declin(?:e|es|ed)|refus(?:e|es|ed)|unable) to (?:self )?(?:state|say|answer|identify"
    r"|disclose|specify|respond|provide|report|obtain|collect|determine)"
    r"|(?:prefer|prefers|preferred|choose|chooses|chose|wish|wishes) (?:not to|to not)"
    r"|(?:prefer|rather) not"
    r"|(?:do not|does not|did not|dont|doesnt|didnt) (?:wish to|want to|know|answer|say|respond"
    r"|disclose|specify|provide|report|self identify)"
)
# These do so too, but may be part of a name, as in "Unknown Creek".
_WORD = (
    r"unknown|missing|unspecified|undisclosed|undeclared|unreported|unrecorded|unstated"
    r"|unavailable|unanswered|declined|refused|withheld"
)
_NOT_KNOWN = re.compile(rf"\b(?:({_PHRASE})|{_WORD})\b")
# Every match has one of these. Looking for them first saves time with thousands of groups.
_HINT = re.compile(r"no|n['’]?t|un|missing|declin|refus|withheld")
# Words that name no group: who did not say, and what was asked.
_FILLER = re.compile(
    r"\b(?:(?:veteran|disability|marital) status|i|id|would|the|is|was|of|by|or|and|to|my|self"
    r"|patient|applicant|client|customer|respondent|data|information|info|value|answer|status"
    r"|group|category|race|races|racial|ethnicity|ethnic|origin|sex|gender|identity|sexual"
    r"|orientation|age|religion|nationality|country|region|language)\b"
)
# Beside these, as in "Not stated or other", a value holds people whose group is known.
_KNOWN_PEOPLE = {"other", "others", "mixed", "multiple", "none"}
# How R, pandas, Excel and databases write an empty cell.
_EMPTY_MARKS = {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n"}
# NA is also Namibia, and None a religion.
_EITHER = {
    *_EMPTY_MARKS,
    *("none", "(none)", "nil", "unk", "blank", "(blank)", "undefined", "undetermined"),
    *("not applicable", "not sure", "unsure", "-", "--", "."),
}
# "Declined", "None" and "No response" are left out, since each is an ordinary no.
_NO_ANSWER = {
    *_EMPTY_MARKS,
    *("?", "unknown", "missing", "unrecorded", "unspecified", "no data", "not applicable"),
    *("not known", "not recorded", "not available", "not specified", "not stated"),
    *("not collected", "not reported"),
}


@functools.lru_cache(maxsize=2**16)
def usual_meaning(text: str) -> Meaning:
    """Returns what a group's value means, unless `missing_values` says otherwise.

    A value that says "not known" beside something that may name a group, such as "Asian, not
    specified", may be either.
    """
    plain = _plain(text)
    if not plain.strip("?"):
        return "missing"
    if plain in _EITHER:
        return "either"
    if not _HINT.search(plain):
        return "group"
    meanings = {_meaning_of_part(part) for part in plain.split("/")}
    if meanings == {"missing"} or meanings == {"missing", None}:
        return "missing"
    return "either" if meanings & {"missing", "either"} else "group"


def _meaning_of_part(part: str) -> Meaning | None:
    """Returns the meaning of text with no slash; None if it is all filler, as in "Race/…"."""
    words = " ".join(re.findall(r"[^\W_]+", re.sub("['’]", "", part)))
    match = _NOT_KNOWN.search(words)
    if match is None:
        return None if _is_filler(words) else "group"
    if _is_filler(_NOT_KNOWN.sub("", words)):
        return "missing"
    opens_with_a_phrase = match[1] and _is_filler(words[: match.start()])
    if opens_with_a_phrase and _KNOWN_PEOPLE.isdisjoint(words.split()):
        return "missing"
    return "either"


def _is_filler(words: str) -> bool:
    return not _FILLER.sub("", words).strip()


def is_no_answer(text: str, answers: Collection[Any]) -> bool:
    """Says whether a decision or a label means "not recorded", and so is like an empty cell.

    `answers` are the values that the user named: the yeses, or the classes. Neither they nor their
    opposites, such as "Not reported" beside "Reported", are empty.
    """
    plain = _plain(text)
    if plain not in _NO_ANSWER or text in answers:
        return False
    named = [_plain(answer) for answer in answers if answer]
    return not any(plain in (f"not {answer}", f"un{answer}") for answer in named)


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("_", " ").split())
