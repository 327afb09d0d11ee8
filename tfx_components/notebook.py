"""Lets `InteractiveContext.show` display the report."""

import os

from tfx.orchestration.experimental.interactive import visualizations
from tfx.types import Artifact
from tfx.utils import io_utils

from rto_tf.report.page import framed
from tfx_components.artifacts import PAGE_FILE, ReportArtifact


class ReportVisualization(visualizations.ArtifactVisualization):
    """Shows report.html in a frame."""

    ARTIFACT_TYPE = ReportArtifact

    def display(self, artifact: Artifact) -> None:
        from IPython.display import display_html

        page = io_utils.read_bytes_file(os.path.join(artifact.uri, PAGE_FILE)).decode()
        display_html(framed(page), raw=True)


def register() -> None:
    """Tells TFX how to display a `ReportArtifact`."""
    visualizations.get_registry().register(ReportVisualization)
