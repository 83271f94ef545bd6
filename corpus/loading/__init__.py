"""From a path to a data set: fetching, reading, joining, splitting and caching."""
