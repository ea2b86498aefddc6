"""Clients that read, write and describe Kafka topics."""
