"""Networks of depthwise convolutions, made for phones and cameras."""
