"""The checks that refuse data which may be right after all. `--accept` names those that a run goes on despite."""

# By name: what the data looks like when the check refuses it. Keep them in alphabetical order.
CHECKS = {
    "blank": "most images come out blank or dark, and another --alpha or --pixel_range would show them",
    "boxes": "many boxes are empty or outside their images, or their numbers may mean something else",
    "classes": "what would become the classes looks like measurements, tags, ids, splits or pairs of images",
    "coco_results": "predictions do not fit the categories or the image sizes of the file that gives their ids",
    "conflicts": "several data sets label many of the same images differently",
    "incomplete": "shards, label files, columns or cells are missing, or many images are left out",
    "join": "several data sets may mean different things by a class's number",
    "lineage": "it is not known which images the run of --init_from or --teacher, or one before it, has trained on",
    "masks": "masks seem to lie turned on their images, or many outlines cover nothing",
    "model": "the model ends in an activation, or scales pixels that have been scaled already",
    "outliers": "a few numbers lie far from all others, or all may be in another unit",
    "overlap": "images, their copies or their subjects are in both training and validation",
    "preprocess": "a task's `preprocess` gives other pixels than its `transform` gives in evaluation",
    "quantize": "a quantised export has lost accuracy against the checkpoint",
    "shrink_to": "an export gives other answers for images that were not shrunk as the run shrank its own",
    "spelling": "labels differ only in case or punctuation, or look wrongly decoded",
    "tags": "cells may have been cut into tags at the wrong places",
    "unused_labels": "a file that may hold the labels lies among the images, and is not read",
    "weights": "the first weights may be for another network or other classes, or some have no place in the model",
    "windows": "a table to predict on may hold boxes to calibrate, and does not say how to read them",
}
