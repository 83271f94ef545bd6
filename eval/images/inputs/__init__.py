"""The images and captions that are to be scored."""
