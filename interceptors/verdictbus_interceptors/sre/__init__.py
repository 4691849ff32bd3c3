"""Runs hooks written for Azure SRE Agent against any agent on the bus."""
