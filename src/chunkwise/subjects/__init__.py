"""What can be explained: a text or a row before a model. Each has a public function."""
