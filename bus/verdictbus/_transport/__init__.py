"""Subjects, the wire format and the connection. No other package imports nats-py."""
