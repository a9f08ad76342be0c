"""Many rows of a table explained together: in memory, or from a file as a job."""
