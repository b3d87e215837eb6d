"""Statistical models of an unknown drift."""
