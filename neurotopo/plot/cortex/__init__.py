"""Flat maps and the WebGL viewer, through pycortex."""
