"""The napari plugin. Only `widget`, `controls` and `layers` need Qt or napari."""
