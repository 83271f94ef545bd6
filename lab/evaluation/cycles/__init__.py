"""Round trips between text and images, and the measures that rest on them."""
