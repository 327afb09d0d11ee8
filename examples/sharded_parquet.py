"""Fits a policy on scored rows in sharded Parquet files, with Beam.

    python -m examples.sharded_parquet 'scores/part-*.parquet' policy.json --group sex

The files need the column `score` and the group features. Other flags go to Beam, such as
`--direct_num_workers=4 --direct_running_mode=multi_processing` or `--runner=DataflowRunner`.
"""

from __future__ import annotations

import argparse

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems

import rto_tf
from rto_tf.beam import BuildSketch

# Beam's default local runner downloads a binary; this one is pure Python.
LOCAL_RUNNER = "--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("files", help="a pattern that matches the Parquet files")
    parser.add_argument("policy", help="the policy file to write; POLICY.sketch is written too")
    parser.add_argument("--group", action="append", required=True, help="repeat it for a cross")
    parser.add_argument("--label", help="a column of labels, which adds accuracy to the audit")
    parser.add_argument("--epsilon", type=float, default=0.02)
    args, beam_args = parser.parse_known_args()

    columns = ["score", *args.group]
    if args.label:
        columns.append(args.label)
    sketch_path = f"{args.policy}.sketch"

    def save(sketch: rto_tf.Sketch) -> None:
        with FileSystems.create(sketch_path) as file:
            file.write(sketch.to_bytes())

    with beam.Pipeline(argv=[LOCAL_RUNNER, *beam_args]) as pipeline:
        batches = pipeline | beam.io.ReadFromParquetBatched(args.files, columns=columns)
        batches | BuildSketch(args.group, label=args.label) | beam.Map(save)

    with FileSystems.open(sketch_path) as file:
        sketch = rto_tf.Sketch.from_bytes(file.read())
    policy = rto_tf.fit_sketch(sketch, epsilon=args.epsilon)
    with FileSystems.create(args.policy) as file:
        file.write(policy.to_json().encode())
    print(rto_tf.audit_sketch(policy, sketch, held_out=False))


if __name__ == "__main__":
    main()
