"""Files, archives and images on disk: safe reading, atomic writing."""
