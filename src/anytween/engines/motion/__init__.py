"""The motion engine: a network that moves the context's own pixels."""
