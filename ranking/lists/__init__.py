"""The kinds of list that need no trained model: together, again and popular."""
