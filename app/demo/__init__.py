"""The demo, and its generated data."""
