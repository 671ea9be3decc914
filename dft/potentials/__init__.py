"""NequIP potentials (Nequix-OAM, SevenNet): one batched evaluator, and relaxation within the space group."""
