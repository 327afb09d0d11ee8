"""Rules, groups and draws in TensorFlow ops, with no Keras. `rules` holds their twins in NumPy."""
