"""A scorecard whose low points are favourable, made fair by age, straight from a workbook.

    python -m examples.credit_points [--out DIR]

The applicants are made up. Each has risk points from 0 to 1000, and is declined above 400.
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from openpyxl import Workbook

COLUMNS = 'applicants.xlsx --score "Risk points" --label Defaulted --positive-label Yes'
COMMANDS = [
    f"fit {COLUMNS} --sheet 2024 --score-type points --score-range 0 1000 --cutoff 400 "
    "--favourable low --group Age --bands Age=25,45 --epsilon 0.02 --rho preserve "
    "--metadata 'Model=Scorecard 4' --metadata 'Flag=The application is declined' -o policy.json",
    f"audit policy.json {COLUMNS} --sheet 2025 --held-out --by Sex --min-ratio 0.9 "
    "--max-accuracy-drop 0.02 --title 'Loan decisions by age, 2025' --html report.html",
]


def write_workbook(path: Path, count: int = 12_000) -> None:
    """Writes a sheet of `count` applicants for each of two years."""
    book = Workbook(write_only=True)
    for year in (2024, 2025):
        random = np.random.default_rng(year)
        age = random.integers(18, 70, count)
        sex = random.choice(["Female", "Male"], count)
        risk = random.beta(1.2 + 25 / age, 5)
        defaulted = np.where(random.random(count) < risk**1.5 * 2, "Yes", "No")
        sheet = book.create_sheet(str(year))
        sheet.append(["Applicant", "Age", "Sex", "Risk points", "Defaulted"])
        columns = np.arange(count), age, sex, (1000 * risk).round(), defaulted
        for row in zip(*(column.tolist() for column in columns), strict=True):
            sheet.append(row)
    book.save(path)


def main(out: Path) -> None:
    """Fits on one year, and audits on the next."""
    out.mkdir(parents=True, exist_ok=True)
    write_workbook(out / "applicants.xlsx")
    for command in COMMANDS:
        print(f"\n$ rto-tf {command}", flush=True)
        program = Path(sys.executable).with_name("rto-tf")
        subprocess.run([program, *shlex.split(command)], cwd=out, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("out/credit"), help="where to write")
    main(**vars(parser.parse_args()))
