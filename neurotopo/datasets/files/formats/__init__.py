"""Each format of brain data, as its specification and its tools have it."""
