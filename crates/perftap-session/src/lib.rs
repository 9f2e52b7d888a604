//! The perftap session engine and its control socket.
