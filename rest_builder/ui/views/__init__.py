"""The screens that fill the middle of the page."""
