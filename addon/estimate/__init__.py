"""The panel "Estimate Normals"."""
