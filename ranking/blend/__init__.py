"""The blend: live signals about each candidate, weighed by a small network."""
