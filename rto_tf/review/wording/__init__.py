"""Each result in words, as facts and tables. terminal.py and the report write them out."""
