//! Unwinding and names for ELF programs, as perftap needs them.
