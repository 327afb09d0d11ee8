import pytest
from click.testing import CliRunner

from rto_tf.cli.main import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in a new folder, checks its exit code, and lets a crash fail the test."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        if len(arguments) == 1:
            arguments = arguments[0].split()
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run
