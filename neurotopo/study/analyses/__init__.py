"""The registry of a study's analyses, in the order of the report."""

from neurotopo.study.analyses import comparison, competition, encoding, mappings, maps, similarity

ANALYSES = (
    mappings.ANALYSIS,
    competition.ANALYSIS,
    encoding.ANALYSIS,
    comparison.ANALYSIS,
    similarity.ANALYSIS,
    maps.ANALYSIS,
)
