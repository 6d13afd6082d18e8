"""Word-level mixtures, in which each word of a document has its own component."""
