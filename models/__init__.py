"""Networks, pretrained weights, and the losses and scorers that go with them."""
