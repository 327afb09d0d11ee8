"""The HTML report: its words, its plots and its page."""
