"""Running a pipeline on the scripted model, in copies of its folders, with nothing at stake."""
