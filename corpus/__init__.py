"""Images with captions: readers, vocabulary, caches and the built-in scenes."""
