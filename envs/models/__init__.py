"""Known models: MDPs, POMDPs and Markov games as sparse tables, and their simulators."""
