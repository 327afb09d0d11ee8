"""How a score and a group become a prediction, and a prediction a decision."""
