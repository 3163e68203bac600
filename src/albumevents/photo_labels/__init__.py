"""Label each photo with an event and scenes, by propagation (Cao, Luo and Huang, 2008)."""
