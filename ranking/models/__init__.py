"""The learned rankers, one a file, and the bases that they share."""
