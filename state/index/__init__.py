"""Profiles, pair sums and neighbour lists: what probe and explore reads."""
