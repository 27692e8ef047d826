"""The public functions: each joins the packages below for one job."""
