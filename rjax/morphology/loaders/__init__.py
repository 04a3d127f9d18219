"""Loading of robots from MJCF, URDF, built-in names and MuJoCo objects."""
