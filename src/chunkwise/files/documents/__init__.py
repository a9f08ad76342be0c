"""Extracts the text of e-mails, Word files, PDFs and web pages, and reports what it left out."""
