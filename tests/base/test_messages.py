import ast
import re
import threading
import warnings

import pytest

import rto_tf
from rto_tf.base.messages import InputError, Message, RTOWarning, field_names, silenced, warn
from tests.support.data import ROOT


def test_silence_in_one_thread_reaches_no_other_and_changes_no_filter():
    with pytest.warns(RTOWarning) as caught:  # noqa: PT031
        filters = list(warnings.filters)
        with silenced():
            warn("dropped")
            assert warnings.filters == filters
            other = threading.Thread(target=warn, args=["kept"])
            other.start()
            other.join()
    assert [str(each.message) for each in caught] == ["kept"]


def test_an_error_keeps_the_values_and_the_arguments_that_it_names():
    with pytest.raises(InputError) as caught:
        rto_tf.fit([0.2, 0.8], ["a", "b"], epsilon=-0.5)
    assert caught.value.fields == {"epsilon": -0.5}
    assert caught.value.arguments == ["epsilon"]


def test_a_keyword_goes_before_a_variable_and_braces_in_a_value_stay_text():
    group, count = "{count}", 1
    assert str(Message("{group}: {count}", count=count + 1)) == f"{group}: 2"


def test_an_error_that_a_library_rebuilds_from_its_text_is_no_template():
    assert str(InputError("got {'a': 1} and {@x}")) == "got {'a': 1} and {@x}"


SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def nodes_in(scope):
    for node in ast.iter_child_nodes(scope):
        yield node
        if not isinstance(node, SCOPES):
            yield from nodes_in(node)


def variables_of(scope):
    for node in nodes_in(scope):
        if isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, ast.ExceptHandler):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def names_without_a_value(scope):
    variables = set(variables_of(scope))
    for call in nodes_in(scope):
        if not isinstance(call, ast.Call) or not call.args:
            continue
        if not re.fullmatch(r"Message|warn|\w+Error|\w+Warning", ast.unparse(call.func)):
            continue
        template, keywords = call.args[0], {keyword.arg for keyword in call.keywords}
        if isinstance(template, ast.Constant) and None not in keywords:
            for name in field_names(template.value) - variables - keywords:
                yield call.lineno, name


def test_every_name_in_a_template_has_a_value():
    """No linter looks inside a template, and many errors are too rare for a test of their own."""
    lacking = [
        (path.name, *place)
        for path in [*ROOT.glob("rto_tf/**/*.py"), *ROOT.glob("tfx_components/*.py")]
        for scope in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(scope, (ast.Module, *SCOPES))
        for place in names_without_a_value(scope)
    ]
    assert lacking == []
