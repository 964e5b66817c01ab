"""One module for each kind of job, behind the interface in `base`."""
