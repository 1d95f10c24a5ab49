"""The `gdsio` command. It uses gdsio's public names only."""
