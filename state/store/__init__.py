"""The durable log of facts, in RocksDB."""
