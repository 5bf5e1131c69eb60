"""The `hybrid-tools` command. Private to the `hybrid` distribution."""
