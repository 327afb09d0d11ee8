"""Reads and writes tables of any size through DuckDB.

A file goes one way: `unpack` makes it plain, a `Table` describes it in SQL, `Staged` checks the
columns in use and hands them over in batches, and `writer` adds columns to it.
"""
