"""Which texts spell one group. graph/groups.py has its twin.

The rule holds only what TensorFlow's standard ops can repeat exactly. So case, a no-break space and
a character that is half composed still make another group, on every surface alike.
"""

import re
import unicodedata
from typing import Literal

GroupSpelling = Literal["tidy", "exact"]

# What TensorFlow's StringStrip removes.
SPACES = " \t\n\v\f\r"
# A whole number as a data frame writes it. 1.000 is left alone, since it may be a thousand.
WHOLE_WITH_ZEROS = r"^(0|-?[1-9][0-9]*)[.,](?:00?|00000*)$"
_WHOLE_WITH_ZEROS = re.compile(WHOLE_WITH_ZEROS)
_BOOLEANS = {"true": "1", "True": "1", "TRUE": "1", "false": "0", "False": "0", "FALSE": "0"}


def tidied(text: str) -> str:
    """Returns the one spelling of a group's value.

    It has no spaces around it, is "1" for "1.0" and "true", and has "é" as one character.
    """
    if text.isdigit():
        return text
    text = text.strip(SPACES)
    if not text.isascii():
        is_decomposed = unicodedata.is_normalized("NFD", text)
        return unicodedata.normalize("NFC", text) if is_decomposed else text
    if whole := _WHOLE_WITH_ZEROS.match(text):
        return whole[1]
    return _BOOLEANS.get(text, text)


def other_spellings(value: str) -> list[str]:
    """Returns the texts that `tidied` turns into a value, spaces and final zeros aside."""
    if value.isascii():
        return [word for word, digit in _BOOLEANS.items() if digit == value]
    decomposed = unicodedata.normalize("NFD", value)
    return [decomposed] if decomposed != value and tidied(decomposed) == value else []


def is_whole(text: str) -> bool:
    """Says whether a text is a whole number in plain digits."""
    return text.isascii() and text.removeprefix("-").isdecimal()
