"""Reading the hyperparameter files of RL Zoo, for `surefoot config --from-zoo`."""
