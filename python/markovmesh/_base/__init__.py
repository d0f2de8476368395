"""Types, checks, progress and threads, which every layer uses."""
