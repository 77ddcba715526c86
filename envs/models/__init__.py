"""Known models as environments: MDPs, POMDPs and Markov games, with their simulators and variants."""
