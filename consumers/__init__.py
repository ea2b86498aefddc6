"""The loops: ingest ratings, answer logins, retrain."""
