"""Imports run one way, options are the same everywhere, and the public surface only grows."""

import ast
import dataclasses
import importlib
import inspect
import sys

import pytest

import rto_tf
from rto_tf.beam import BuildSketch
from rto_tf.cli.main import COMMANDS
from rto_tf.core.options import OPTION_NAMES, Options
from rto_tf.core.review.audit_result import GroupAudit
from rto_tf.core.review.frontier_result import FrontierPoint
from tests.support import docs
from tests.support.data import ROOT

# "rto_tf" is the package's public names.
MAY_IMPORT = {
    "rto_tf": {"keras_names", "core", "fitting", "layers", "report", "serving"},
    "keras_names": set(),
    "core": set(),
    "publishing": {"core"},
    "layers": {"core", "publishing"},
    "fitting": {"core", "layers"},
    "serving": {"core", "layers", "publishing"},
    "report": {"core", "rto_tf"},
    "beam": {"core"},
    "cli": {"core", "rto_tf"},
    "tfx_components": {"core", "serving", "beam", "rto_tf"},
}


def part_of(module):
    """Returns the part of this project that a module is in, or else its top-level package."""
    package, inner, *_ = *module.split("."), ""
    return inner if package == "rto_tf" and inner in MAY_IMPORT else package


def imports_by_part():
    found = {}
    for file in [*ROOT.glob("rto_tf/**/*.py"), *ROOT.glob("tfx_components/**/*.py")]:
        modules = []
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                modules += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                modules += [f"{node.module}.{alias.name}" for alias in node.names]
        part = part_of(".".join(file.relative_to(ROOT).with_suffix("").parts))
        found.setdefault(part, set()).update(set(map(part_of, modules)) - {part})
    return found


def test_imports_run_one_way():
    ours = {*MAY_IMPORT, "benchmarks", "examples", "tests"}
    assert {part: names & ours for part, names in imports_by_part().items()} == MAY_IMPORT


def test_the_core_needs_numpy_alone():
    assert imports_by_part()["core"] - sys.stdlib_module_names == {"numpy"}


def test_fitting_and_auditing_load_no_tensorflow(tmp_path):
    code = """
import sys, rto_tf
rows = [0.2, 0.9] * 200, ["a", "b"] * 200
rto_tf.audit(rto_tf.fit(*rows), *rows), rto_tf.frontier(*rows, None), rto_tf.Sketch().update(*rows)
print({"tensorflow", "keras"} & set(sys.modules))"""
    assert docs.run([sys.executable, "-c", code], tmp_path) == "set()\n"


def command(name):
    return getattr(importlib.import_module(f"rto_tf.cli.{name}"), name)


@pytest.mark.parametrize("name", OPTION_NAMES)
def test_an_option_has_one_default_wherever_it_is_spelled_out(name):
    for function in (rto_tf.fit, rto_tf.RTOLayer.__init__):
        assert inspect.signature(function).parameters[name].default == getattr(Options, name)
    assert name in [flag.name for flag in command("fit").params]


def public_surface():
    """Yields a line for each public name, argument and flag."""

    def arguments(name, function):
        yield name
        for place, given in enumerate(inspect.signature(function).parameters.values()):
            default = "" if given.default is given.empty else f"={given.default!r}"
            positional = f"{place}: " * (given.kind is given.POSITIONAL_OR_KEYWORD)
            if given.kind is not given.VAR_KEYWORD and given.name != "self":
                yield f"{name}({positional}{given.name}{default})"

    results = [GroupAudit, FrontierPoint]
    for value in [*(getattr(rto_tf, name) for name in rto_tf.__all__), BuildSketch, *results]:
        name = value.__name__
        if dataclasses.is_dataclass(value):
            yield from (f"{name}.{f.name}" for f in dataclasses.fields(value) if f.name[0] != "_")
        else:
            yield from arguments(name, value.__init__ if inspect.isclass(value) else value)
        for member in vars(value):
            if not member.startswith("_") and callable(method := getattr(value, member)):
                yield from arguments(f"{name}.{member}", method)
            elif isinstance(getattr(value, member), property):
                yield f"{name}.{member}"
    for name in COMMANDS:
        yield from (f"rto-tf {name} {flag}" for each in command(name).params for flag in each.opts)


def test_the_public_surface_is_the_released_one():
    # A line may be added to this file, and never removed or changed.
    released = (ROOT / "tests/golden/api.txt").read_text(encoding="utf-8").splitlines()
    assert sorted(public_surface()) == released
