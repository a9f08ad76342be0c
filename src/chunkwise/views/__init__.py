"""An Explanation as people see it. Views compute nothing new and call no model."""
