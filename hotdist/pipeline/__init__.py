"""Pipelines that a scheduler can run each night: their stages, gate and records."""
