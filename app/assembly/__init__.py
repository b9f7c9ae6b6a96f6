"""Makes objects from settings. It is the only room that joins the data, the model and the engine for a run."""
