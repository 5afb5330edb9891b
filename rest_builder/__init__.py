"""A visual editor for the configs of tap-rest and target-rest, which runs in a local browser."""
