"""Studies of the control layer: experiments that compare each policy with a naive one.

Each is a command of `eventcloud simulate`, and returns a `Study`.
"""
