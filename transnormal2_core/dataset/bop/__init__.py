"""Export a generated dataset in the format of the BOP benchmark for 6D object pose estimation."""
