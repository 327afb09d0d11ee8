"""Reads and writes tables of any size through DuckDB.

A file goes one way: `open_table` describes it in SQL as a `InputTable`, `ColumnStore` checks the
columns in use and hands them over in batches, and `writer` adds columns to it.
"""
