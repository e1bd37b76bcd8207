"""Resumable batch processing."""
