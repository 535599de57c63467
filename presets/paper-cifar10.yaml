# Tables 1 and 3: five networks and four activations on CIFAR-10; 100 runs.

# The paper states:
dataset: cifar10
model: resnet50, densenet121, mobilenet, squeezenet, seresnet18
optimizer: adam
lr: 0.001
batch_size: 128
epochs: 100
seeds: 5
act:
  - relu
  - swish
  - mish
  - name: mpish
    # Table 3, which we could not read, may give each network its own settings. We assume the
    # depth experiment's for all. A network's own go here:
    # overrides:
    #   - {model: densenet121, options: {beta: 0.1, p: 0.4}}

# We assume:
schedule: constant
weight_decay: 0
normalize: on
augment: on
precision: float32
