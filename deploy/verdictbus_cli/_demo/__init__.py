"""`verdictbus demo`: a whole stack and an example agent, narrated."""
