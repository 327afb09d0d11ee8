"""`with Session(folder) as session: session.run(inputs)` runs a SavedModel as a server does."""

from rto_tf.serving.session import Session

__all__ = ["Session"]
