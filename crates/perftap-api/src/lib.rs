//! Marks, spans and switches for programs that perftap records.
