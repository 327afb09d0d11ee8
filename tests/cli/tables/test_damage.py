"""Seeded damage to a file ends in a result that keeps every row, or in a message."""

import csv
import io
import os
import random

import pytest
from click.testing import CliRunner

from rto_tf.cli.main import main
from tests.cli.samples import APPLY, cells, prepare, scored, write

ROUNDS = int(os.environ.get("RTO_TF_FUZZ_ROUNDS", "12"))
PIECES = [b'"', b",", b"\n", b"\r", b" ", b"\x00", b"\xff", b"'", b"\\", b"{", b"}", b";", b""]
ROWS = scored(6)
FILES = {
    "csv": ROWS.to_csv(index=False).encode(),
    "jsonl": ROWS.to_json(orient="records", lines=True).encode(),
    "parquet": ROWS.to_parquet(),
}


@pytest.mark.slow
@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("form", FILES)
def test_a_damaged_file_never_crashes_or_loses_a_row(form):
    prepare()
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        content = bytearray(FILES[form])
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(content))
            cut = 1 if form == "parquet" else chance.randint(0, 1)
            content[at : at + cut] = chance.choice(PIECES) or b"\x07" * cut
        write(bytes(content))
        result = CliRunner().invoke(main, APPLY.split())
        assert result.exit_code in (0, 2), (seed, result.exception)
        if result.exit_code == 2:
            assert "rows.csv" in result.stderr, (seed, result.stderr)
        elif form == "csv":
            lines = io.StringIO(content.decode("latin-1").replace("\x00", "?"), newline="")
            rows = [row for row in csv.reader(lines) if "".join(row).strip()]
            skipped_a_title = "above it was skipped" in result.stderr
            assert len(cells()) == len(rows) or skipped_a_title, seed
        else:
            assert len(cells()) == len(ROWS) + 1, seed
