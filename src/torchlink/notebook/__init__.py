"""The `%%torchlink` cell magic for IPython and Jupyter."""
