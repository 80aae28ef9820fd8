"""Scoring by the paper's protocol, and reporting."""
