"""Files that a release wrote. None of them ever changes."""

import json

import pytest

from rto_tf import Policy
from tests.support.data import ROOT

GOLDEN = ROOT / "tests/golden"


def assert_holds(actual, golden):
    """Asserts that a JSON value has every field of a golden one, with the same content.

    Only the version may be later, as the current one is always written.
    """
    if isinstance(golden, dict) and golden.get("format") == "rto-tf policy":
        assert Policy.from_json(json.dumps(actual)) == Policy.from_json(json.dumps(golden))
    elif isinstance(golden, dict):
        for name, value in golden.items():
            if name == "format_version":
                assert actual[name] >= value
            else:
                assert_holds(actual[name], value)
    elif isinstance(golden, list):
        for pair in zip(actual, golden, strict=True):
            assert_holds(*pair)
    else:
        assert actual == pytest.approx(golden)
