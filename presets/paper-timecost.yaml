# Table 5: the time cost of four activations in five networks, for `timecost`.

# The paper states:
dataset: cifar10
model: resnet50, densenet121, mobilenet, squeezenet, seresnet18
act: relu, swish, mish, mpish
batch_size: 128

# We assume that its seconds are for one epoch in float32, run eagerly. Fused rows are ours.
precision: float32
