"""The registry of a study's analyses, in the order of the report."""

from neurotopo.study.analyses import competition, encoding, mappings, similarity

ANALYSES = (mappings.ANALYSIS, competition.ANALYSIS, encoding.ANALYSIS, similarity.ANALYSIS)
