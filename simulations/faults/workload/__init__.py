"""The clients that work on the cloud during a run, and record what they see."""
