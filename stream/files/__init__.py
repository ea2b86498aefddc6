"""Files, data frames and recordings, read into events."""
