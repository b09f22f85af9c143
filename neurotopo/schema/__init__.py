"""The data model: responses, mappings and RDMs, and the checks that every call shares."""
