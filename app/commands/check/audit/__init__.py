"""`check --audit`: wrong labels and near copies, found in a pretrained model's features."""
