//! Turns raw samples into the named stacks of a perftap recording.
