"""What the classifier and the regressor share: fitting, parameters, routing and tags.

A policy fits one model's scores. A model trained on other rows scores differently, a tree above
all, so the model that scored the held-out rows is the one that is served.
"""

import contextlib
import copy
import inspect
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import sklearn
from sklearn import feature_selection, linear_model, model_selection, multiclass, semi_supervised
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_consistent_length, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import _safe_split
from sklearn.utils.validation import _check_method_params, check_is_fitted, column_or_1d

from rto_tf.base.checks import check_flag
from rto_tf.base.messages import InputError, warn
from rto_tf.base.types import ArrayLike, Bools, Floats, Ints
from rto_tf.data.columns import as_column, check_aligned, is_table, named_columns
from rto_tf.data.groups import Groups, group_order, read_feature_names, read_groups
from rto_tf.data.inputs import read_weights
from rto_tf.data.missing_values import PLAIN_MISSING_VALUES
from rto_tf.policy.options import OPTION_NAMES, Options
from rto_tf.policy.policy import Policy


class Adjusted(MetaEstimatorMixin, BaseEstimator):
    """An estimator, and a policy for its scores."""

    # With metadata routing on, a Pipeline or a search passes these along without being asked.
    __metadata_request__fit: ClassVar = {"sensitive_features": True}
    __metadata_request__predict: ClassVar = {"sensitive_features": True}
    __metadata_request__score: ClassVar = {"sensitive_features": True}

    estimator: Any
    prefit: bool
    cv: Any
    group_features: Sequence[str] | None
    # The columns of a precomputed kernel that the estimator was trained on.
    _kernel_columns: Ints | None = None

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        sensitive_features: Any = None,
        **params: Any,
    ) -> Any:
        """Trains the estimator unless it is `prefit`, then fits the policy on held-out rows.

        `params` go to the estimator's `fit`, and `groups` among them to the splitter `cv`.
        """
        if check_flag("prefit", self.prefit) and params:
            raise InputError(
                "With {@prefit=}True nothing is trained, so {names!l} would not be used. Leave "
                "that out; the protected attribute goes in {@sensitive_features}.",
                names=params,
            )
        target = self._target(y)
        options = self._checked_options(target)
        groups = self._groups(X, sensitive_features, y=y, sample_weight=sample_weight, **params)
        features, columns = named_columns(groups, read_feature_names(self.group_features))
        (X,) = indexable(X)
        y = target
        kernel_columns = None
        model = self.estimator if self.prefit else clone(self.estimator)
        # A FrozenEstimator is its own clone.
        if model is not self.estimator:
            encoded = read_groups(groups, features, options.regrouping, fitting=True)
            check_consistent_length(X, y, encoded.codes, sample_weight)
            for_fit, for_split = _route(self, sample_weight, sensitive_features, params)
            weights = None if sample_weight is None else read_weights(sample_weight, len(y))
            train, held_out = _split(self.cv, X, y, encoded, weights, for_split)
            X_train, y_train = _safe_split(model, X, y, train)
            model.fit(X_train, y_train, **_check_method_params(X, for_fit, train))
            width = getattr(X, "shape", ())[1:]
            X, y = _safe_split(model, X, y, held_out, train)
            if getattr(X, "shape", ())[1:] != width:
                kernel_columns = train
            columns = [_safe_indexing(as_column("groups", each), held_out) for each in columns]
            groups = dict(zip(features, columns, strict=True)) if features else columns[0]
            sample_weight = None if weights is None else weights[held_out]
        given = {"groups": groups, "group_features": features, "sample_weight": sample_weight}
        X = self._without_groups(X, model)
        self.policy_ = self._fit_policy(model, X, y, target, {**self._options(), **given})
        self.estimator_ = model
        self._kernel_columns = kernel_columns
        return self

    @property
    def n_features_in_(self) -> int:
        """That of the estimator."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Those of the estimator."""
        return self.estimator_.feature_names_in_

    def get_metadata_routing(self) -> MetadataRouter:
        """Returns what this, the estimator and the splitter ask for."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        if not self.prefit:
            for_fit = MethodMapping().add(caller="fit", callee="fit")
            for_split = MethodMapping().add(caller="fit", callee="split")
            router.add(estimator=self.estimator, method_mapping=for_fit)
            router.add(splitter=self.cv, method_mapping=for_split)
        return router

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Returns the parameters. Those of a `prefit` estimator are not among them."""
        # Until `fit`, a parameter may hold anything.
        return super().get_params(deep=deep and not np.array_equal(self.prefit, True))

    def set_params(self, **params: Any) -> Any:
        """Sets parameters, but never those of a `prefit` estimator."""
        inner = [name for name in params if name.startswith("estimator__")]
        if inner and params.get("prefit", self.prefit):
            raise InputError(
                "With {@prefit=}True the estimator is never changed or trained, so {inner!l} "
                "cannot be set. To tune it, pass {@prefit=}False."
            )
        if inner and self.prefit:
            # Until now the estimator was the user's own model, which clones share.
            self.estimator = clone(self.estimator)
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Any:
        if not self.prefit:
            return super().__sklearn_clone__()
        # A clone of a prefit estimator would be unfitted. It is never changed, so it is shared.
        bare = copy.copy(self).set_params(estimator=None)
        return BaseEstimator.__sklearn_clone__(bare).set_params(estimator=self.estimator)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # `policy_` gives the answers, and holds its own options. The parameters are for the next
        # fit, so those that a pickle lacks get their defaults, as in a new estimator.
        parameters = inspect.signature(type(self)).parameters
        defaults = {name: parameter.default for name, parameter in parameters.items()}
        if "group_spelling" not in state:
            # Such a pickle holds this very tuple if it was given no `missing_values`.
            listed = state.get("missing_values")
            if isinstance(listed, tuple) and listed == PLAIN_MISSING_VALUES:
                state = state | {"missing_values": defaults["missing_values"]}
        super().__setstate__(defaults | state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # Another library's model may have no tags.
        with contextlib.suppress(AttributeError):
            tags.input_tags = self.estimator.__sklearn_tags__().input_tags
            # A prefit model's kernel is with its own training rows, so a split must not cut it.
            tags.input_tags.pairwise &= not self.prefit
        return tags

    def _more_tags(self) -> dict[str, Any]:
        # The tags above, as scikit-learn 1.5 asks for them.
        inner = self.estimator._get_tags() if hasattr(self.estimator, "_get_tags") else {}
        pairwise = inner.get("pairwise", False) and not self.prefit
        return {"allow_nan": inner.get("allow_nan", False), "pairwise": pairwise}

    def _inputs(self, X: Any) -> Any:
        """Returns X as the fitted estimator takes it."""
        check_is_fitted(self)
        X = self._without_groups(X, self.estimator_)
        if self._kernel_columns is None:
            return X
        return _safe_indexing(X, self._kernel_columns, axis=1)

    def _without_groups(self, X: Any, model: Any) -> Any:
        """Returns a DataFrame without those of `group_features` that the model was not given."""
        unseen = set(read_feature_names(self.group_features))
        if not unseen or not hasattr(X, "columns"):
            return X
        unseen -= set(getattr(model, "feature_names_in_", ()))
        kept = [place for place, name in enumerate(X.columns) if str(name) not in unseen]
        if len(kept) < len(X.columns) and len(kept) == getattr(model, "n_features_in_", None):
            return _safe_indexing(X, kept, axis=1)
        return X

    def _groups(self, X: Any, sensitive_features: Any, **others: Any) -> ArrayLike:
        """Returns the rows' groups, and refuses pandas columns that are in different orders."""
        groups = sensitive_features
        columns = groups if isinstance(groups, Mapping) else {"sensitive_features": groups}
        by_name = {str(name): column for name, column in columns.items()}
        check_aligned(**{**by_name, "X": X, **others})
        if groups is None and self.group_features and is_table(X):
            return X
        if groups is None:
            raise InputError(
                "{@sensitive_features} is needed, and none came. Pass each row's group; inside a "
                "search or a Pipeline, call sklearn.set_config(enable_metadata_routing=True) "
                "first. Or name columns of a DataFrame X in {@group_features}, as you must for "
                "`cross_val_predict`, stacking and named scorers, which pass only X to `predict`."
            )
        if is_table(groups) or np.ndim(groups) != 2:
            return groups
        array = np.asarray(groups, dtype=object).T
        names = read_feature_names(self.group_features)
        names = names or tuple(f"sensitive_feature_{k}" for k in range(len(array)))
        if len(names) != len(array):
            raise InputError(
                "{@group_features} names {names!l}, but {@sensitive_features} has {count} "
                "columns. Give one name for each.",
                count=len(array),
            )
        return dict(zip(names, array, strict=True))

    def _options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in OPTION_NAMES}

    def _target(self, y: Any) -> np.ndarray:
        return column_or_1d(y, warn=True)

    def _checked_options(self, y: np.ndarray) -> Options:
        """Returns the options, so that a mistake in them shows before any training."""
        raise NotImplementedError

    def _fit_policy(
        self, model: Any, X: Any, y: np.ndarray, all_y: np.ndarray, given: dict[str, Any]
    ) -> Policy:
        """Returns the policy for held-out rows. `given` holds arguments of `rto_tf.fit`."""
        raise NotImplementedError

    def _keep(self, arguments: Mapping[str, Any]) -> None:
        """Stores a constructor's arguments unchanged, as scikit-learn requires."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)


# The `fit` of these has `**params`, and refuses weights among them unless routing is on.
_ONLY_ROUTED = (
    model_selection.FixedThresholdClassifier,
    model_selection.TunedThresholdClassifierCV,
    multiclass.OneVsOneClassifier,
    multiclass.OneVsRestClassifier,
    multiclass.OutputCodeClassifier,
    semi_supervised.SelfTrainingClassifier,
    feature_selection.RFECV,
    linear_model.LarsCV,
    linear_model.OrthogonalMatchingPursuitCV,
)


def _split(
    cv: Any,
    X: Any,
    y: np.ndarray,
    groups: Groups,
    weights: Floats | None,
    params: Mapping[str, Any],
) -> tuple[Ints, Ints]:
    """Returns the rows to train on and those to hold out, among which is every group."""
    # Two levels may spell one group.
    numbers = {group: k for k, group in enumerate(dict.fromkeys(groups.levels))}
    codes = np.array([numbers[group] for group in groups.levels])[groups.codes]
    counted = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
    if cv is None or isinstance(cv, Integral):
        if len(np.unique(codes[counted])) == len(counted):
            raise InputError(
                "No group has more than one sample whose weight is not zero, so none is left to "
                "train on. Pass more rows, and the protected attribute as {@sensitive_features}."
            )
        train = counted[~_one_row_in(check_cv(cv).get_n_splits(), codes[counted], y[counted])]
        return train, np.delete(np.arange(len(y)), train)
    # The last split of a TimeSeriesSplit is the one with the latest rows.
    *_, (train, held_out) = check_cv(cv).split(X, y, **params)
    # A splitter may give masks.
    train = np.arange(len(y))[train]
    held_out = np.arange(len(y))[held_out]
    lacking = set(np.setdiff1d(codes[counted], codes[np.intersect1d(counted, held_out)]).tolist())
    if absent := [group for group, k in numbers.items() if k in lacking and group is not None]:
        raise InputError(
            "The last split of {@cv} holds out no row of {absent!l}, so the policy would leave "
            "them unadjusted. Shuffle the rows, or pass a number such as {@cv=}3, which holds out "
            "a share of every group.",
            absent=sorted(absent, key=group_order),
        )
    return train, held_out


def _one_row_in(step: int, codes: Ints, y: np.ndarray) -> Bools:
    """Picks every `step`th row of each group, in the order of y and otherwise at random."""
    shuffled = np.random.default_rng(0).permutation(len(y))
    order = np.lexsort((shuffled, np.unique(y, return_inverse=True)[1], codes))
    _, first, sizes = np.unique(codes[order], return_index=True, return_counts=True)
    # A start that is random, and that no group is too small to reach.
    start = first + shuffled[order[first]] % np.minimum(sizes, step)
    is_picked = np.empty(len(y), dtype=bool)
    is_picked[order] = (np.arange(len(y)) - np.repeat(start, sizes)) % step == 0
    return is_picked


def _route(
    owner: Any, sample_weight: Any, sensitive_features: Any, params: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the arguments for the `fit` of the owner's estimator and the `split` of its `cv`."""
    if sklearn.get_config()["enable_metadata_routing"]:
        routed = process_routing(
            owner,
            "fit",
            sample_weight=sample_weight,
            sensitive_features=sensitive_features,
            **params,
        )
        return routed.estimator.fit, routed.splitter.split
    for_fit = dict(params)
    for_split = {"groups": for_fit.pop("groups")} if "groups" in params else {}
    if for_split and not hasattr(owner.cv, "split"):
        raise InputError(
            "{@groups} is for a splitter such as GroupKFold, and {@cv} is {cv!r}. Pass that "
            "splitter; the protected attribute goes in {@sensitive_features}.",
            cv=owner.cv,
        )
    if sample_weight is not None and (name := _weight_argument(owner.estimator)):
        for_fit.setdefault(name, sample_weight)
    return for_fit, for_split


def _weight_argument(estimator: Any) -> str | None:
    """Returns the name by which `fit` takes weights when routing is off, if it takes them."""
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        name = _weight_argument(last)
        return f"{step}__{name}" if name else None
    arguments = inspect.signature(estimator.fit).parameters
    if "sample_weight" in arguments:
        return "sample_weight"
    if not any(each.kind is each.VAR_KEYWORD for each in arguments.values()):
        return None
    if isinstance(estimator, _ONLY_ROUTED):
        warn(
            "{@sample_weight} goes to the policy alone, as {kind} takes weights only by routing. "
            "To train with them too, call sklearn.set_config(enable_metadata_routing=True), and "
            "set_fit_request(sample_weight=True) on the model inside it.",
            kind=type(estimator).__name__,
        )
        return None
    # A search, for one, hands its keywords on.
    inner = getattr(estimator, "estimator", None)
    return "sample_weight" if inner is None else _weight_argument(inner)
