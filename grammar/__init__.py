"""The lark grammar of the .rxn language."""
