"""From .rxn text to the IR."""
