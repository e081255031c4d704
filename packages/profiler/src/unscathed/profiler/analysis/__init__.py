"""From the timings of all ranks to who is slow. It never learns what faults were planned."""
