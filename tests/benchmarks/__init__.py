"""`make bench`: verdictbus beside the in-process SDK, webhooks, and the bare broker."""
