"""`--init` from a curl command, which is parsed and never executed."""
