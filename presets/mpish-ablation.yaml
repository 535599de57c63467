# Mpish at 30 layers with other betas, the other core, and no range control.
# The paper states that beta usually lies in [0, 0.5] and that range control steadies training.
# It gives no ablation that we could read, so this one is ours. The recipe is paper-depth's.
dataset: mnist
model: mlp
layers: 30
act:
  - mpish  # beta=0.2
  - mpish:beta=0
  - mpish:beta=0.1
  - mpish:beta=0.3
  - mpish:beta=0.5
  - mpish:core=exp
  - mpish:bounded=false
optimizer: sgd
lr: 0.02
epochs: 10
seeds: 3
normalize: off
augment: off
precision: float32
