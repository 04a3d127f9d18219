"""A single robot: its MuJoCo model, kinematic structure and actuators."""
