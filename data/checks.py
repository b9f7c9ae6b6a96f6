"""The checks that refuse data which may be right after all. `--accept` names those that a run goes on despite."""

# By name: what the data looks like when the check refuses it. Keep them in alphabetical order.
CHECKS = {
    "coco_results": "predictions do not fit the categories or the image sizes of the file that gives their ids",
    "overlap": "images, their copies or their subjects are in both training and validation",
    "shrink_to": "an export gives other answers for images that were not shrunk as the run shrank its own",
    "windows": "a table to predict on may hold boxes to calibrate, and does not say how to read them",
}
