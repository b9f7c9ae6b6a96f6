"""Several sources as one: their examples, what they repeat of each other, and what they disagree on."""
