"""Reading finished runs: curves, scores, comparisons and the report."""
