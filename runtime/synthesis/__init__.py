"""Questions asked across a space of parameters: where a property holds, and how well."""
