"""Decline, review or approve: two cutoffs on a Keras model's score, fitted, audited and exported.

    python -m examples.tiers [--out DIR]

The applicants are made up.
"""

import argparse
import time
from pathlib import Path

import keras
import numpy as np

import rto_tf


def applicants(seed: int, count: int = 20_000) -> dict[str, np.ndarray]:
    random = np.random.default_rng(seed)
    sex = random.choice(["Female", "Male"], count)
    income = random.normal(np.where(sex == "Male", 0.3, -0.3))[:, None].astype("float32")
    return {"income": income, "sex": sex}


def main(out: Path) -> None:
    """Brings the shares that pass each cutoff within 2 points of each other."""
    model = keras.Sequential([keras.Input((1,), name="income"), keras.layers.Activation("sigmoid")])
    names = ["decline", "review", "approve"]
    layer = rto_tf.RTOLayer(cutoff=[0.35, 0.65], outcome_names=names, epsilon=0.02)
    fair = rto_tf.append_to_model(model, layer, group_features=["sex"], key_feature="id")
    fair.fit(applicants(seed=0), batch_size=1000, verbose=0)
    fair.export(out / str(int(time.time())), input_signature=[fair.input])  # `id` is text.

    policy = fair.rto_layer.to_policy()
    test = applicants(seed=1)
    audit = rto_tf.audit(policy, model(test["income"]), test["sex"], held_out=True)
    print(policy, audit, audit.check(max_gap=0.06), sep="\n\n")
    rto_tf.Report(audit, title="Loans, in three tiers", max_gap=0.06).save(out / "report.html")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("out/tiers"), help="where to write")
    main(**vars(parser.parse_args()))
