"""The options, the criteria, `Policy` and `Sketch`, their files, and the fit."""
