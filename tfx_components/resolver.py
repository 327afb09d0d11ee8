"""Finds the baseline of a pipeline that runs again and again."""

from ml_metadata import MetadataStore
from ml_metadata.proto.metadata_store_pb2 import Event
from tfx.components.evaluator import constants
from tfx.components.util.model_utils import is_model_blessed
from tfx.dsl.components.common.resolver import ResolverStrategy
from tfx.types import Artifact

from rto_tf.base.messages import InputError
from tfx_components.artifacts import POLICY_ID


class LastBlessedStrategy(ResolverStrategy):
    """Resolves to the last blessing that the component gave, and the Trainer's model behind it.

    TFX's LatestBlessedModelStrategy takes the blessed model that was trained last, which after a
    roll-back is not the one being served. It also counts an Evaluator's blessings.

    >>> from tfx import v1 as tfx
    >>> from tfx_components import LastBlessedStrategy
    >>> last_blessed = tfx.dsl.Resolver(
    ...     strategy_class=LastBlessedStrategy,
    ...     model=tfx.dsl.Channel(type=tfx.types.standard_artifacts.Model),
    ...     model_blessing=tfx.dsl.Channel(type=tfx.types.standard_artifacts.ModelBlessing),
    ... )
    >>> sorted(last_blessed.outputs)
    ['model', 'model_blessing']
    """

    def resolve_artifacts(
        self, store: MetadataStore, input_dict: dict[str, list[Artifact]]
    ) -> dict[str, list[Artifact]]:
        """Returns the model and its blessing, or neither if nothing has been blessed yet."""
        if set(input_dict) != {"model", "model_blessing"}:
            raise InputError(
                "LastBlessedStrategy resolves the channels `model` and `model_blessing`; got "
                "{names!l}. Give the Resolver those two.",
                names=sorted(input_dict),
            )
        blessings = {
            blessing.id: blessing
            for blessing in input_dict["model_blessing"]
            if blessing.has_custom_property(POLICY_ID) and is_model_blessed(blessing)
        }
        if not blessings:
            return {"model": [], "model_blessing": []}
        # A run that is served from the cache puts an old blessing out again.
        events = store.get_events_by_artifact_ids(list(blessings))
        outputs = [event for event in events if event.type == Event.OUTPUT]
        blessing = blessings[max(outputs, key=lambda event: event.execution_id).artifact_id]
        id_key = constants.ARTIFACT_PROPERTY_CURRENT_MODEL_ID_KEY
        model_id = blessing.get_int_custom_property(id_key)
        models = [model for model in input_dict["model"] if model.id == model_id]
        if not models:
            raise InputError(
                "The last blessing, {uri}, is of a model that the Resolver's `model` channel does "
                "not hold. Give that channel no `producer_component_id`.",
                uri=blessing.uri,
            )
        return {"model": models, "model_blessing": [blessing]}
