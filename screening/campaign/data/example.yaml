# The campaign that `hullscan run` starts when it is given no file. It needs no DFT code and no download.
name: example
space:
  elements: [H, Li, Na, K, Mg, Ca, Sr, Ba, Al, N, O, F]
reference: example-reference.parquet
calculator: potential
potential:
  model: 7net-l3i5
rounds: 2
budget: 80
# Fewer than by default, so that it ends within three minutes.
verify: 2
distortion_limit: 10
