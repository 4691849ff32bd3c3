"""AGENT-HOOKS-0.1 as values and pure functions. § numbers refer to that specification.

Nothing here knows of the broker, the clock or an event loop.
"""
