"""The standard libraries, written in .rxn."""
