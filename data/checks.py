"""The checks that refuse data which may be right after all. `--accept` names those that a run goes on despite."""

# By name: what the data looks like when the check refuses it. Keep them in alphabetical order.
CHECKS = {
    "boxes": "many boxes are empty or outside their images, or their numbers may mean something else",
    "classes": "what would become the classes looks like measurements, tags, ids, splits or pairs of images",
    "incomplete": "shards, label files, columns or cells are missing, or many images are left out",
    "outliers": "a few numbers lie far from all others, or all may be in another unit",
    "overlap": "images, their copies or their subjects are in both training and validation",
    "spelling": "labels differ only in case or punctuation, or look wrongly decoded",
    "tags": "cells may have been cut into tags at the wrong places",
    "unused_labels": "a file that may hold the labels lies among the images, and is not read",
}
