"""Reading a corpus as a stream of documents with ids and true labels."""
