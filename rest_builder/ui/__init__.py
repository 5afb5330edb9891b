"""The page, built with NiceGUI. Text from a file or an API is given only to elements that display it as text."""
