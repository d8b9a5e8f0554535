"""Reading a map: functions of a codebook, a grid and BMUs."""
