"""The two servers, a model's workbench and a study's survey, behind one guard."""
