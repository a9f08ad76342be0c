"""The text of e-mails, Word files, PDFs and web pages, with an account of what was taken."""
