"""Appends a policy to a SavedModel, and checks the result as a server would run it."""
