"""Per-group thresholds that bring a trained model within ε of parity between groups.

Each name is imported on first use, so TensorFlow loads only when something needs it.
"""

import importlib
from typing import TYPE_CHECKING, Any

from rto_tf import keras_names
from rto_tf.version import VERSION

__version__ = VERSION

_HOMES = {
    "Audit": "review.results",
    "Changes": "review.results",
    "Frontier": "review.results",
    "Measurement": "review.results",
    "Policy": "policy.policy",
    "RTOLayer": "layers.layer",
    "RTOWarning": "base.messages",
    "Report": "report.page",
    "Sketch": "policy.sketch",
    "Verdict": "review.verdict",
    "append_to_model": "model.append",
    "append_to_saved_model": "serving.append",
    "audit": "review.audit",
    "audit_sketch": "review.audit",
    "compare": "review.compare",
    "fit": "fitting",
    "fit_sketch": "fitting",
    "frontier": "review.frontier",
    "measure": "review.measure",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from rto_tf.base.messages import RTOWarning as RTOWarning
    from rto_tf.fitting import fit as fit
    from rto_tf.fitting import fit_sketch as fit_sketch
    from rto_tf.layers.layer import RTOLayer as RTOLayer
    from rto_tf.model.append import append_to_model as append_to_model
    from rto_tf.policy.policy import Policy as Policy
    from rto_tf.policy.sketch import Sketch as Sketch
    from rto_tf.report.page import Report as Report
    from rto_tf.review.audit import audit as audit
    from rto_tf.review.audit import audit_sketch as audit_sketch
    from rto_tf.review.compare import compare as compare
    from rto_tf.review.frontier import frontier as frontier
    from rto_tf.review.measure import measure as measure
    from rto_tf.review.results import Audit as Audit
    from rto_tf.review.results import Changes as Changes
    from rto_tf.review.results import Frontier as Frontier
    from rto_tf.review.results import Measurement as Measurement
    from rto_tf.review.verdict import Verdict as Verdict
    from rto_tf.serving.append import append_to_saved_model as append_to_saved_model


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


keras_names.register()
