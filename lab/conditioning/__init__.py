"""Extra inputs on their way from the data, or from a user, to the networks."""
