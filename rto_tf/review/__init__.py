"""What a policy does to some rows: audits, limits and frontiers."""
