"""The operator's page: the pipeline, its decisions, and the actions that wait for a person."""
