"""Reading a corpus of texts, explaining it as a job, and what the run has found."""
