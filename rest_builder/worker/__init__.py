"""Runs the engine in a process of its own, so that no response can block the page and any job can be cancelled."""
