"""Questions about a game that take one or more whole runs to answer."""
