"""The measurements of a run: counts and times, the bottleneck that they show, and `summary_file`."""
