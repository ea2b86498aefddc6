"""Other programs' records as events: from a topic, a file or a request, by one mapping."""
