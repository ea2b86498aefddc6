"""The exact top k. Read plain.py first, and then probe.py and explore.py."""
