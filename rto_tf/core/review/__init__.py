"""Measurements, their bounds, and what is built on them: audits, limits and frontiers."""
