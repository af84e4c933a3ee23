"""The capture command: from a data set to a folder of samples."""
