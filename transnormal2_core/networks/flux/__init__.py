"""The paper's model: FLUX.2 klein with a LoRA, the LCM and the GRM."""
