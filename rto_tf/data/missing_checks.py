"""The checks of `missing_values` that need all the rows. A fit and a measurement make them once.

Prediction, serving and the audit of a policy do not: its groups are settled.
"""

from collections.abc import Collection, Mapping

from rto_tf.base.messages import InputError, Message, Setting, warn
from rto_tf.data.groups import group_order, parts_of
from rto_tf.data.missing_values import PLAIN_MISSING_VALUES, folded
from rto_tf.data.not_known import usual_meaning
from rto_tf.data.regrouping import Regrouping
from rto_tf.data.sample import Sample
from rto_tf.data.spelling import is_whole

ByFeature = Mapping[str, list[str]]


def check_missing_values(sample: Sample, regrouping: Regrouping) -> None:
    """Refuses values whose meaning is not settled, and warns of those that look like mistakes.

    `sample` stands for all the batches, and was read with `regrouping`.
    """
    features = sample.features or ("",)
    missing = _by_feature(sample.taken_as_missing, features)
    in_doubt = _by_feature(sample.in_doubt, features)
    names = {name: values for name, values in in_doubt.items() if name not in regrouping.bands}
    _refuse_either(names, missing, regrouping)
    _refuse_shared_codes(missing, regrouping)
    warn_of_codes_in_bands(sample.in_doubt, sample.taken_as_missing, features, regrouping)
    _warn_of_unlisted(sample, missing, regrouping)
    _warn_of_unused(missing, regrouping)


def warn_of_codes_in_bands(
    in_doubt: Collection[tuple[str, str]],
    taken_as_missing: Collection[tuple[str, str]],
    features: tuple[str, ...],
    regrouping: Regrouping,
) -> None:
    """Warns of a number such as 8888 in a feature that goes into bands. Prediction does so too."""
    missing = _by_feature(taken_as_missing, features)
    for feature, codes in _by_feature(in_doubt, features).items():
        if codes and feature in regrouping.bands:
            warn(
                "{feature!r} holds {codes!l}, far outside its bands, and such a number is often a "
                'code for "not known". Those rows are in the first or the last band. If it is a '
                "code, blank it, or fit or measure with {as_missing}.",
                as_missing=_setting({feature: [*missing[feature], *codes]}, missing, regrouping),
            )


def _warn_of_unlisted(sample: Sample, missing: ByFeature, regrouping: Regrouping) -> None:
    """Warns of "Decline to state" as a group, since a list takes the place of the usual values."""
    for place, feature in enumerate(missing):
        if not regrouping.missing_values.listed(feature):
            continue
        values = dict.fromkeys(parts_of(group)[place] for group in sample.groups)
        if unlisted := [value for value in values if usual_meaning(value) == "missing"]:
            warn(
                "{where} has the groups {unlisted!l}, as {@missing_values} does not list them. If "
                'they mean "not known", pass {as_missing}.',
                where=_place([feature]),
                unlisted=unlisted,
                as_missing=_setting({feature: [*missing[feature], *unlisted]}, missing, regrouping),
            )


def _by_feature(pairs: Collection[tuple[str, str]], features: tuple[str, ...]) -> ByFeature:
    return {
        feature: sorted((value for name, value in pairs if name == feature), key=group_order)
        for feature in features
    }


def _refuse_either(in_doubt: ByFeature, missing: ByFeature, regrouping: Regrouping) -> None:
    unsettled = {feature: values for feature, values in in_doubt.items() if values}
    if not unsettled:
        return
    as_missing = {name: [*missing[name], *values] for name, values in unsettled.items()}
    as_groups = {name: missing[name] for name in unsettled}
    raise InputError(
        '{where} holds {values!l}, which may mean "not known" or may be a group. To leave those '
        "rows out, pass {as_missing}. To compare them as a group, pass {as_groups}.",
        where=_place(list(unsettled)),
        values=list(dict.fromkeys(value for values in unsettled.values() for value in values)),
        as_missing=_setting(as_missing, missing, regrouping),
        as_groups=_setting(as_groups, missing, regrouping),
    )


def _refuse_shared_codes(missing: ByFeature, regrouping: Regrouping) -> None:
    """Refuses a code such as 3, which is "not provided" for sex and a race for race."""
    if regrouping.missing_values.features:
        return
    for code in regrouping.missing_values.codes(""):
        value = f"{code:.0f}"
        features = [name for name, values in missing.items() if value in values]
        if code > 0 and len(features) > 1:
            raise InputError(
                "{@missing_values} holds {value}, which is a value of each of {features!l}, and a "
                "code seldom means the same in two columns. Name each feature in which it means "
                '"not known", as in {example}.',
                example=Setting("missing_values", {features[0]: [value]}),
            )


def _warn_of_unused(missing: ByFeature, regrouping: Regrouping) -> None:
    named = regrouping.missing_values.features
    scopes = [[feature] for feature in named] or [list(missing)]
    for features in scopes:
        # A list that adds a code to these two need not find them.
        matched = {*PLAIN_MISSING_VALUES, ""}
        matched.update(_compared(v, regrouping) for name in features for v in missing.get(name, ()))
        listed = regrouping.missing_values.listed(features[0]) or ()
        if unused := [value for value in listed if _compared(value, regrouping) not in matched]:
            warn(
                "{@missing_values} names {unused!l}, which no row of {where} has. Check the "
                "spelling.",
                unused=unused,
                where=_place(features),
            )


def _compared(value: str, regrouping: Regrouping) -> str:
    text = folded(regrouping.spelled(folded(value)))
    return str(int(text)) if is_whole(text) and regrouping.bands else text


def _place(features: list[str]) -> Message:
    return Message("{features!l}") if any(features) else Message("{@groups}")


def _setting(lists: ByFeature, missing: ByFeature, regrouping: Regrouping) -> Setting:
    """Returns the option with these lists, under which the other features lose no missing value."""
    if "" in lists:
        return Setting("missing_values", lists[""])
    option = regrouping.missing_values
    others = {name: missing[name] for name in missing if option.listed(name) is not None}
    return Setting("missing_values", {**others, **lists})
