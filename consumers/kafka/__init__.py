"""The loops that run the consumers on Kafka."""
