"""How autograd saves tensors while an activation is examined or traced."""

from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks


def saving_plainly() -> saved_tensors_hooks:
    """Within it, tensors are saved as they are, unseen by a checkpoint or any other hooks further out."""
    return saved_tensors_hooks(Tensor.detach, lambda saved: saved)
