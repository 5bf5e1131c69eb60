"""Looking into compiled code: `explain`, `profile` and `verify`."""
