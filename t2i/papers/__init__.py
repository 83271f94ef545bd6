"""One file for each paper that brings its own layers together with its own losses."""
