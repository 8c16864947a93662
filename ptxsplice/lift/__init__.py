"""PTX to C++."""
