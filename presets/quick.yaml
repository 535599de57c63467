# The paper's four activations on real images, in about a minute, with no download.
dataset: fashion-sample
model: convnet
act: relu, swish, mish, mpish
epochs: 2
seeds: 3
