"""Rates, gaps and their bounds, for any outcomes. Nothing here needs a policy."""
