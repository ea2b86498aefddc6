"""Event types, Kafka topics, rating files and replay."""
