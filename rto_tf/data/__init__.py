"""What users bring: scores, groups, labels and weights, as rows or in buckets."""
