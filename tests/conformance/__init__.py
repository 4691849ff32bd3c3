"""Proof that the bus keeps AGENT-HOOKS-0.1, with the SDK as a second opinion."""
