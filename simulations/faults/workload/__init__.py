"""The workload: the clients that use the cloud during a run, and record what they observe."""
