"""The numerical work of a fit."""
