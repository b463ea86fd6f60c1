"""The stages of the job, each a plain function over classifiers and labelled images."""
