"""Keeps the cloud's set-up, and enforces its shapes.

One zone stores it, in `tables`, and `control.settings_service` changes
it. Any peer reads it through its `cache`. `entry` serves clients, and `validating` streams.
"""
