"""What decides. `verdictbus gateway` and the pipeline file are its public surface."""

__all__: list[str] = []
