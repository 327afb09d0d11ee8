import sys

import pytest
from matplotlib.image import imread

from tests.support import docs
from tests.support.data import ROOT, data_path


@pytest.mark.slow
def test_the_script_redraws_the_readmes_plot_from_real_scores(tmp_path):
    script = ROOT / "scripts/draw_readme_plot.py"
    scores = data_path("scores/adult_hgb.csv.gz")
    printed = docs.run([sys.executable, script, scores, "-o", "plot.png"], tmp_path)
    assert "Accuracy: 0.8762 before, 0.8554 after" in printed
    assert imread(tmp_path / "plot.png").shape == imread(ROOT / "docs/images/frontier.png").shape
