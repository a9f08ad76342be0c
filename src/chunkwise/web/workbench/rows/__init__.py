"""Serving a model of a table: reasons for programs, and an applicant as a form for people."""
