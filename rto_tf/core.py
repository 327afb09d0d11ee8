"""Opens the pickles of releases up to 0.3.0, which name modules that are no longer there."""

import sys

import rto_tf

sys.modules["rto_tf.core.policy"] = rto_tf
sys.modules["rto_tf.core.sketch"] = rto_tf
