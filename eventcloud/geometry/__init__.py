"""The geometry of the 4-D CAN: points, boxes, and the greedy choice of a next hop."""
