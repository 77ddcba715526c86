"""The transition table of a Markov decision process, and the functions that build and check one."""
