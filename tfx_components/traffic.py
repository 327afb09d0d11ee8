"""What a pipeline's examples and its schema show of the requests that its model will get."""

import dataclasses
import os
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx.components.util import examples_utils
from tfx.proto import example_gen_pb2
from tfx.types import Artifact, artifact_utils
from tfx.utils import io_utils

from rto_tf.base.messages import InputError, Message
from rto_tf.serving.features import Traffic, dtypes_in
from rto_tf.serving.parsers import example_inputs
from rto_tf.serving.session import Request
from rto_tf.serving.source import Source

_MOST_RECORDS = 1024
_BATCH = 256
_SCHEMA_TYPES = {
    schema_pb2.BYTES: tf.string,
    schema_pb2.INT: tf.int64,
    schema_pb2.FLOAT: tf.float32,
}


@dataclasses.dataclass(frozen=True)
class ExampleSplits:
    """Some splits of some examples."""

    examples: list[Artifact]
    splits: Sequence[str]

    @property
    def exist(self) -> bool:
        """Whether all the examples have these splits."""
        return all(set(self.splits) <= set(_splits_of(artifact)) for artifact in self.examples)

    @property
    def patterns(self) -> list[str]:
        """The files of each split of each artifact."""
        if not self.exist:
            raise InputError(
                "{@examples} has no split {split!l}; it has {splits!l}. Pass as {@examples_split} "
                "one that neither the Trainer nor the Evaluator reads.",
                split=self.splits,
                splits=min(map(_splits_of, self.examples), key=len),
            )
        uris = (artifact_utils.get_split_uris(self.examples, split) for split in self.splits)
        return [io_utils.all_files_pattern(uri) for each in uris for uri in each]

    def first_records(self) -> list[bytes]:
        """Returns the first serialized tf.Examples; none if the rows are in another format."""
        files = [file for pattern in self.patterns for file in sorted(tf.io.gfile.glob(pattern))]
        formats = set(map(examples_utils.get_payload_format, self.examples))
        records: list[bytes] = []
        for file in files if formats == {example_gen_pb2.FORMAT_TF_EXAMPLE} else ():
            # Beam, which reads the whole split later, also goes by the file's name.
            dataset = tf.data.TFRecordDataset(file, "GZIP" if file.endswith(".gz") else "")
            records += dataset.take(_MOST_RECORDS - len(records)).as_numpy_iterator()
            if len(records) == _MOST_RECORDS:
                break
        return records


def _splits_of(examples: Artifact) -> list[str]:
    return artifact_utils.decode_split_names(examples.split_names)


def example_traffic(records: list[bytes], source: Source, signatures: list[str]) -> Traffic:
    """Returns the calls that send these records to each signature that takes tf.Examples."""
    requests = []
    for name in signatures:
        definition = source.signatures[name]
        for holder in example_inputs(source.graph, definition):
            rank = len(definition.inputs[holder].tensor_shape.dim)
            for start in range(0, len(records), _BATCH):
                batch = np.array(records[start : start + _BATCH], dtype=object)
                requests.append(Request(name, {holder: batch.reshape(-1, *[1] * (rank - 1))}))
    return Traffic(Message("{@examples}"), dtypes_in(records), requests)


def schema_traffic(folder: str) -> Traffic:
    """Returns the type that a schema gives each feature."""
    names = tf.io.gfile.listdir(folder) if tf.io.gfile.isdir(folder) else []
    if len(names) != 1:
        raise InputError(
            "{@schema} must be a folder with one file, but {uri} holds {names!l}. Pass the output "
            "of SchemaGen or ImportSchemaGen.",
            uri=folder,
        )
    features = io_utils.SchemaReader().read(os.path.join(folder, names[0])).feature
    dtypes = {f.name: {_SCHEMA_TYPES[f.type]} for f in features if f.type in _SCHEMA_TYPES}
    return Traffic(Message("{@schema}"), dtypes)
