"""From pixels to one vector for each site, in working units."""
