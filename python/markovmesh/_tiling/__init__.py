"""Windows on a large image: sampling them, working through them, and stitching the results."""
