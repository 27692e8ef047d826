"""Works out the orbits and sets that the pictures of a verdict or a bound show."""
