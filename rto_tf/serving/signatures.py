"""`read_signature_names` is in source.py."""

from rto_tf.serving.source import read_signature_names

__all__ = ["read_signature_names"]
