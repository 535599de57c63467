# A small grid for a regression gate, for both `train` and `timecost`.
dataset: fashion-sample
model: convnet
act: relu, mish, mpish
epochs: 4
seeds: 3
precision: float32
mode: fused
rounds: 30
