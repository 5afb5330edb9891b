"""The files that the builder edits, and the rules for editing them. Nothing here needs a browser or a socket."""
