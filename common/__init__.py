"""What every folder uses: errors, stated limits, and reading and writing files."""
