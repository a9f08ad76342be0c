"""The reasons for a file of rows, as a resumable job."""
