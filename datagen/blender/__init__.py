"""The code that needs bpy: building a planned scene, and rendering its images and labels."""
