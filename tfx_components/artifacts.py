"""The two artifact types that TFX lacks.

Vertex AI imports an artifact's class by its TYPE_NAME, so each name is the class's import path.
"""

from tfx.types import Artifact

AUDIT_FILE = "audit.json"
PAGE_FILE = "report.html"


class PolicyArtifact(Artifact):
    """A folder with policy.json, which `rto_tf.Policy.load` reads."""

    TYPE_NAME = "tfx_components.PolicyArtifact"


class ReportArtifact(Artifact):
    """A folder with the audit, as audit.json and as report.html."""

    TYPE_NAME = "tfx_components.ReportArtifact"
