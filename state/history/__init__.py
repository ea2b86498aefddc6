"""Every fact about users and items, and what they come to once resolved."""
