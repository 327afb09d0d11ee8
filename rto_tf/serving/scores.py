"""`read_score_outputs` is in wrapper.py."""

from rto_tf.serving.wrapper import read_score_outputs

__all__ = ["read_score_outputs"]
