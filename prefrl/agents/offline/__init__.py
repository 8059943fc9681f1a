"""Agents that learn from recorded episodes without playing. For them, a step of the run is one gradient update."""
