"""How good predictions are: metrics, baselines, warnings and faithfulness."""
