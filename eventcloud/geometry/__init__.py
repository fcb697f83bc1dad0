"""The geometry of the overlay: points, boxes and distances on a four-dimensional torus.

The overlay is a content-addressable network (CAN). Every record is hashed to a point, the space is
divided into boxes called zones, and a request travels from zone to neighbouring zone towards its
point. This package is the arithmetic alone, and knows nothing of peers.
"""
