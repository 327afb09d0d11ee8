"""A TFX pipeline on Adult that pushes a model only once it is within ε of parity by sex."""
