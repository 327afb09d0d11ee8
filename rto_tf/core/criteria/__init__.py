"""The criteria of fairness, one per file. `table.py` lists them."""
