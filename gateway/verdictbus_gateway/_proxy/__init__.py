"""An OpenAI-compatible endpoint that puts any client's agent loop under the pipeline.

It passes nothing through. Requests and responses are both built anew from what was evaluated.
"""
