"""Labels, and the folds that they are split into."""
