//! Views, comparisons and exports of perftap recordings.
