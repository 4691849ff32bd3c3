"""Deployment files, written from a pipeline."""
