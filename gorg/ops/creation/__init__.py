"""Arrays made from sizes alone, and random bits."""
