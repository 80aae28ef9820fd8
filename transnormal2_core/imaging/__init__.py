"""Image files, camera geometry and metrics, with only numpy and OpenImageIO, which Blender ships."""
