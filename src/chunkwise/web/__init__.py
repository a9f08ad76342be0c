"""What the survey and the workbench share as servers: listening, guards and limits."""
