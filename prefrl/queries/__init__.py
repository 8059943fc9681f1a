"""When to ask, what there is to ask about, and which pairs to choose."""
