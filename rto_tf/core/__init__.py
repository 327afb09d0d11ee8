"""Everything that needs no TensorFlow.

Each layer imports only those before it: data, measuring, rules, solvers, criteria, options,
formats, the sketch and the policy, fitting, review.
"""
