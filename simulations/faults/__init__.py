"""The fault simulator, which checks the cloud's guarantees under random faults.

A seed picks a `plan`. The `scenario` starts a cloud and the clients of the `workload`. A phase of
faults follows, the *storm*, and then one without, the *calm*. The `oracle` then checks all that the
clients saw.
"""
