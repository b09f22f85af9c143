"""What a study left out, and what it assumed."""

import pandas as pd

from neurotopo.study.report.parts import Section
from neurotopo.study.report.results import Results
from neurotopo.study.responses import census
from neurotopo.study.splits import split

_NULLS = {
    "images": "The images are re-paired, with repeats together and within runs. A time series is "
    "slid past the other side instead, which assumes that it is stationary.",
    "positions": "The points change places within their sheet or hemisphere.",
    "labels": "The images change labels, within runs. A time series is slid instead.",
    "tiles": "Units change places with those of the same row and column.",
}


def left_out(results: Results, sections: list[Section]) -> pd.DataFrame:
    rows = []
    for tags, counts in results.each(census):
        for reason, count in counts.sum("roi").to_series().drop("usable", errors="ignore").items():
            what = f"of the {int(counts.sum()):,} voxels of subject {tags['subject']}"
            rows.append({"analysis": "data", "count": count, "what": what, "reason": reason})
        for roi in (name for name in results.plan.regions if name not in counts["roi"]):
            what, why = f"region of subject {tags['subject']}", f"it has no {roi}"
            rows.append({"analysis": "data", "count": 1, "what": what, "reason": why})
    for section in sections:
        rows += [{"analysis": section.name} | row for row in section.left_out]
    return pd.DataFrame(rows, columns=["analysis", "count", "what", "reason"]).drop_duplicates()


def splits(results: Results) -> pd.DataFrame:
    return pd.DataFrame([tags for tags, _ in results.plan.of_job(split)]).drop_duplicates()


def nulls(sections: list[Section]) -> pd.DataFrame:
    rows = [
        {
            "section": section.name,
            "null": name,
            "n_valid": own["n_valid"].min(),
            "method": _NULLS[str(name)],
            "assumed": assumed,
        }
        for section in sections
        if len(section.nulls)
        for (name, assumed), own in section.nulls.groupby(["null", "assumed"], sort=False)
    ]
    return pd.DataFrame(rows)
