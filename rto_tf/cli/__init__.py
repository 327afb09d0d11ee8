"""The `rto-tf` command. Nothing here is public API."""
