"""Conflict-driven search over neurons' phases, for networks that hold a Boolean formula."""
