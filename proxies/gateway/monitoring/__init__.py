"""The gateway's view of the cloud for operators: the console, metrics and health."""
