"""From model text to machine code."""
