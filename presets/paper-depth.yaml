# Figure 7: accuracy against depth. `depth-sweep` starts from this.

# The paper states: MNIST, 12 to 30 fully connected layers of 500 with BatchNorm and 25% dropout,
# SGD, batch 128, one rate for all four activations, and the Mpish settings that are our defaults.
dataset: mnist
model: mlp
layers: 12:30
act: relu, swish, mish, mpish
optimizer: sgd
batch_size: 128

# We assume the rest. The rate decides how large Mpish's lead looks: see docs/reproduction.md.
lr: 0.02
epochs: 10
seeds: 3
normalize: off
augment: off
precision: float32
