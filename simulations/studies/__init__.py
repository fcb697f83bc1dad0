"""Studies of the control layer, each against its naive variant."""
