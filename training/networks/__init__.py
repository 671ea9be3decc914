"""The networks. Each maps a batch of graphs to a mean and log σ for each target."""
