"""The store, and everything derived from it that answers are computed on."""
