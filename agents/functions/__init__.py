"""Value functions: tables, linear functions of features and networks, with their step sizes and traces."""
