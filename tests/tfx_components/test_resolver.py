"""The resolver's choice, on a real metadata store. test_weekly.py runs it in a pipeline."""

import pytest
from ml_metadata import MetadataStore
from ml_metadata.proto import metadata_store_pb2 as mlmd
from tfx.types.standard_artifacts import Model, ModelBlessing

from tfx_components import LastBlessedStrategy


class History:
    def __init__(self):
        self.store = MetadataStore(mlmd.ConnectionConfig(fake_database={}))
        self.step = self.store.put_execution_type(mlmd.ExecutionType(name="Step"))
        self.channels = {"model": [], "model_blessing": []}

    def add(self, channel, artifact):
        artifact.type_id = self.store.put_artifact_type(artifact.artifact_type)
        (artifact.id,) = self.store.put_artifacts([artifact.mlmd_artifact])
        self.channels[channel].append(artifact)
        return artifact

    def bless(self, model, blessed=1, is_ours=True):
        blessing = ModelBlessing()
        blessing.set_int_custom_property("blessed", blessed)
        blessing.set_int_custom_property("current_model_id", model.id)
        if is_ours:
            blessing.set_string_custom_property("policy_id", "abc")
        self.record(self.add("model_blessing", blessing), mlmd.Event.OUTPUT)
        return blessing

    def record(self, artifact, kind):
        (run,) = self.store.put_executions([mlmd.Execution(type_id=self.step)])
        self.store.put_events([mlmd.Event(artifact_id=artifact.id, execution_id=run, type=kind)])

    def resolved(self):
        chosen = LastBlessedStrategy().resolve_artifacts(self.store, self.channels)
        return chosen["model"] + chosen["model_blessing"]


def test_it_takes_what_the_component_blessed_last_whenever_that_was_trained():
    history = History()
    first, second, third = (history.add("model", Model()) for _ in range(3))
    assert history.resolved() == []
    history.bless(first)
    of_second = history.bless(second)
    history.bless(third, is_ours=False)
    history.bless(third, blessed=0)
    assert history.resolved() == [second, of_second]

    rolled_back = history.bless(first)
    history.record(of_second, mlmd.Event.INPUT)
    assert history.resolved() == [first, rolled_back]
    # A run that the cache answers makes no new blessing.
    history.record(of_second, mlmd.Event.OUTPUT)
    assert history.resolved() == [second, of_second]


def test_channels_that_cannot_give_the_model_are_an_error():
    history = History()
    history.bless(history.add("model", Model()))
    history.channels["model"] = []
    with pytest.raises(ValueError, match="channel does not hold"):
        history.resolved()
    del history.channels["model"]
    with pytest.raises(ValueError, match="Give the Resolver those two"):
        history.resolved()
