"""Users' own files: responses, atlases, RDMs, label tables and pictures."""
