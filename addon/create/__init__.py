"""The panel "Create", which turns a result into objects of the scene."""
