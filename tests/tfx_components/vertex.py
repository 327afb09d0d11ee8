"""Runs the executor through TFX's entry point for a container on Vertex AI, on local files."""

import argparse
import json
from pathlib import Path

from tfx.orchestration.kubeflow.v2.container import kubeflow_v2_entrypoint_utils as entry_point
from tfx.orchestration.kubeflow.v2.container import kubeflow_v2_run_executor

from examples.pipeline.__main__ import LOCAL_BEAM_ARGS


def described(artifact):
    """Returns an artifact as Vertex AI hands it to a container."""
    kind = type(artifact)
    return {
        "name": f"stores/default/artifacts/{artifact.id}",
        "uri": artifact.uri,
        "type": {"instanceSchema": f"title: {kind.__module__}.{kind.__name__}"},
        "metadata": entry_point._get_json_metadata_mapping(artifact),
    }


def run_on_vertex(bench, inputs, properties):
    """Takes `described` inputs, and returns the outputs as the next task would get them."""
    result = bench.outputs()
    outputs = {name: described(artifact) for name, artifact in vars(result).items()}
    output_file = Path(f"{result.model.uri}-task", "output.json")
    parameters = {
        name: {"stringValue" if isinstance(value, str) else "doubleValue": value}
        for name, value in properties.items()
    }
    invocation = {
        "inputs": {"artifacts": _listed(inputs), "parameters": parameters},
        "outputs": {"artifacts": _listed(outputs), "outputFile": str(output_file)},
    }
    arguments = argparse.Namespace(
        executor_class_path="tfx_components.executor.Executor",
        json_serialized_invocation_args=json.dumps(invocation),
    )
    kubeflow_v2_run_executor._run_executor(arguments, list(LOCAL_BEAM_ARGS))
    written = json.loads(output_file.read_text())["artifacts"]
    return {name: outputs[name] | written[name]["artifacts"][0] for name in outputs}


def _listed(artifacts):
    return {name: {"artifacts": [artifact]} for name, artifact in artifacts.items()}
