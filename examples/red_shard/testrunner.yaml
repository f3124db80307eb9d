# A checkout in PyTorch's style, with an order dependence. docs/red-shard.md walks through it.
schema: 1
root: test
profile: pytorch
on_order_dependent: fail
