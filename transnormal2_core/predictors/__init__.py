"""Models behind one interface, which maps an image to unit normals in `opengl` axes."""
