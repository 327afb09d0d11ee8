"""Every public name has a docstring with an example, and the examples run."""

import doctest

import numpy as np
import pytest

import rto_tf
from rto_tf.beam import BuildSketch
from rto_tf.policy.fitted_on import FittedOn
from rto_tf.sklearn import RTOClassifier, RTORegressor

PUBLIC = [
    *(getattr(rto_tf, name) for name in rto_tf.__all__),
    *(BuildSketch, FittedOn, RTOClassifier, RTORegressor),
]


@pytest.mark.slow
@pytest.mark.parametrize("value", PUBLIC, ids=lambda value: value.__name__)
def test_a_public_name_has_an_example_that_runs(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert ">>>" in value.__doc__
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for test in doctest.DocTestFinder().find(value, globs={"np": np, "rto_tf": rto_tf}):
        assert runner.run(test).failed == 0
