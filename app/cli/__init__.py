"""The `toprecs` command."""
