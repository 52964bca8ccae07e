"""What a model family implements: its task, and the context that it is built in."""
