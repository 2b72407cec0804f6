"""Readers and writers of model files other than .rxn."""
