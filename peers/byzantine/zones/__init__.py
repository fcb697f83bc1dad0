"""How a replica deals with zones as wholes: nothing counts until f+1 of one have signed it alike.

`sending` and `receiving` carry letters from log to log. `reading` answers the needs of work from
this replica and from other zones, and `working` runs the zone's tasks with that.
"""
