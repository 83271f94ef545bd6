"""The built-in scenes: coloured shapes with captions, and an oracle that reads them back from pixels."""
