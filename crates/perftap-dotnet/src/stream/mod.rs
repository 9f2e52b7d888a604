//! From the bytes of an EventPipe session to news. Nothing here touches the system.

mod bytes;
mod collector;
pub(crate) mod events;
mod methods;
mod nettrace;
mod objects;
mod spelling;

use std::sync::{Arc, Mutex};

use collector::Collector;
use events::{Event, Kind};
pub(crate) use methods::{Methods, NO_ASSEMBLY};
pub use nettrace::Damaged;
use nettrace::Parser;
use perftap_sys::threads::lock;

use crate::News;

/// Reads one session's stream, in pieces of any size.
#[derive(Default)]
pub struct Decoder {
    parser: Parser,
    methods: Arc<Mutex<Methods>>,
    collector: Collector,
    /// How far the process's clock is ahead of ours.
    clock_offset: i64,
    latest: u64,
    has_lost_events: bool,
}

/// The news in a stream of NetTrace data, as far as that is whole and sound.
pub fn decode(bytes: &[u8]) -> Vec<News> {
    let (mut decoder, mut news) = (Decoder::default(), Vec::new());
    decoder.feed(bytes, &mut news).ok();
    decoder.finish(&mut news);
    news
}

impl Decoder {
    pub(crate) fn sharing(methods: Arc<Mutex<Methods>>, clock_offset: i64) -> Self {
        Self { methods, clock_offset, ..Self::default() }
    }

    /// Takes the next bytes, and adds what they settle. After an error, only `finish` is of use.
    pub fn feed(&mut self, bytes: &[u8], news: &mut Vec<News>) -> Result<(), Damaged> {
        let fed = self.parser.feed(bytes);
        self.apply(false, news);
        fed
    }

    /// Adds what was held back in case earlier events were still to come.
    pub fn flush(&mut self, news: &mut Vec<News>) {
        self.apply(true, news);
    }

    /// Ends the stream. Returns whether the runtime had ended it in order.
    pub fn finish(&mut self, news: &mut Vec<News>) -> bool {
        self.flush(news);
        lock(&self.methods).conclude(news);
        self.parser.has_ended
    }

    /// Gives up the objects, when the process goes on without this session.
    pub(crate) fn lose_track(&mut self, news: &mut Vec<News>) {
        self.collector.lose_track(self.latest, news);
    }

    fn apply(&mut self, all: bool, news: &mut Vec<News>) {
        for Event { time, tid, kind } in self.parser.take(all) {
            let time = time.saturating_sub_signed(self.clock_offset);
            self.latest = time;
            match kind {
                Kind::Method(body) => lock(&self.methods).add(body, time, news),
                Kind::Module { id, path } => lock(&self.methods).add_module(id, path),
                Kind::Precompiled => lock(&self.methods).lacks_precompiled = true,
                Kind::Object(object) => self.collector.objects.add(object, time, tid, news),
                Kind::Collector(step) => self.collector.apply(step, time, tid, news),
                Kind::Lost => {
                    self.lose_track(news);
                    lock(&self.methods).lacks_precompiled = true;
                    if !std::mem::replace(&mut self.has_lost_events, true) {
                        news.push(News::Limit(
                            "dropped events when its buffer was full, so some are missing".into(),
                        ));
                    }
                }
            }
        }
    }
}
