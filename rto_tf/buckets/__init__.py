"""Buckets that stand in for rows: a sketch's, a long file's, and those of a fit on many rows."""
