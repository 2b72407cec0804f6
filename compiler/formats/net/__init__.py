"""BioNetGen's .net files: reaction networks that have been generated from rules."""

from rxnc.compiler.formats.net.reader import read_net

__all__ = ["read_net"]
