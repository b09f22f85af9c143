"""How the regions of one side of a mapping lie on the map of the other."""
