"""Where the solver's costs come from."""
