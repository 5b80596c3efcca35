"""What a model predicts. Each kind of label is one `Target`."""
