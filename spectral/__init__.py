"""The cloud thickness map and its refinements, as functions of arrays."""
