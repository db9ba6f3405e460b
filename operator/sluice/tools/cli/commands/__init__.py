"""One module for each command or family of commands. A command's docstring is its help text."""
