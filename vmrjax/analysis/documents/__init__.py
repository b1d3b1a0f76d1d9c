"""Tables, pictures and prose, and the formats that they are written in."""
