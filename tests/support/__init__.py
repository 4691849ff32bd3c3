"""What the tests share: real brokers, real services, and contexts to send through them."""
