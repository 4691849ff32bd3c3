"""The agent's side: the bus, sessions and the output buffer."""
