"""From scene maps and thickness to a mask, as functions of arrays."""
