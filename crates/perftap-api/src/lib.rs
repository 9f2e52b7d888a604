//! Marks, spans and collection control for programs that perftap records.
//!
//! With no profiler attached, a call costs a few nanoseconds and does nothing. Calls take effect in
//! a program that perftap launched, and from the moment that it attaches to one.
//!
//! ```
//! use perftap_api::Level;
//!
//! perftap_api::name_thread("loader");
//! perftap_api::start(Level::Global);
//! {
//!     let _span = perftap_api::span("read the index");
//!     perftap_api::mark("cache is cold");
//! }
//! perftap_api::stop(Level::Global);
//! ```
//!
//! Text is cut at 255 bytes, or at a NUL.

/// The scope of a control call. A thread is recorded while all three levels are started and not
/// suspended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// The whole session.
    Global = 1,
    /// The calling process.
    Process = 2,
    /// The calling thread.
    Thread = 3,
}

/// Turns collection on. If it was off, this waits some milliseconds until the profiler is sampling.
#[inline]
pub fn start(level: Level) {
    call(Kind::Start, level, 0, "");
}

/// Turns collection off. It does not nest: one [`start`] undoes any number of these.
#[inline]
pub fn stop(level: Level) {
    call(Kind::Stop, level, 0, "");
}

/// Pauses collection until a matching [`resume`]. It nests.
#[inline]
pub fn suspend(level: Level) {
    call(Kind::Suspend, level, 0, "");
}

/// Undoes one [`suspend`].
#[inline]
pub fn resume(level: Level) {
    call(Kind::Resume, level, 0, "");
}

/// Records a named mark at the current time.
#[inline]
pub fn mark(text: &str) {
    call(Kind::Mark, Level::Global, 0, text);
}

/// Names the calling thread, in the recording only.
#[inline]
pub fn name_thread(name: &str) {
    call(Kind::Name, Level::Thread, 0, name);
}

/// Names the period from now until the result is dropped, on any thread.
#[inline]
pub fn span(text: &str) -> Span {
    Span(call(Kind::SpanBegin, Level::Global, 0, text))
}

/// A named period, which ends when this is dropped.
#[derive(Debug)]
#[must_use = "the span ends as soon as it is dropped"]
pub struct Span(u64);

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        if self.0 != 0 {
            call(Kind::SpanEnd, Level::Global, self.0, "");
        }
    }
}

/// Numbered as in `perftap.h`.
enum Kind {
    Start = 1,
    Stop,
    Suspend,
    Resume,
    Mark,
    SpanBegin,
    SpanEnd,
    Name,
}

#[inline]
fn call(kind: Kind, level: Level, span: u64, text: &str) -> u64 {
    unsafe extern "C" {
        fn perftap_api_call(kind: u32, level: u32, span: u64, text: *const u8, size: usize) -> u64;
    }
    // SAFETY: the function reads at most `size` bytes of the text, and keeps no pointer to it.
    unsafe { perftap_api_call(kind as u32, level as u32, span, text.as_ptr(), text.len()) }
}
