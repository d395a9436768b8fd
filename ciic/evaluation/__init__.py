"""Scoring result files and finished runs, and the zip for COCO's test server."""
