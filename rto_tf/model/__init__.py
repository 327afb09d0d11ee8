"""The Keras model with a policy appended. Start with append.py, and then fair_model.py.

append      `append_to_model`
fair_model  the model that it returns
routing     which input goes to the base model, and which to a layer
scoring     from a user's data, through the base model, to each policy's `Rows`
feeds       those rows in batches, from arrays or from a stream
loop        `fit` and `evaluate` over a feed, with Keras's callbacks
gaps        the metric `gap`
"""
