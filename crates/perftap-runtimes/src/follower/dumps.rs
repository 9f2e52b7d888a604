//! Finds a program's jitdumps, and reads them as they grow.

use std::io::Write;

use perftap_stacks::Recorder;
use perftap_sys::{arch, clock};
use rustix::time::ClockId;

use super::Follower;
use crate::process_fs::offset_of_clock;
use crate::tail::Tail;
use crate::{Clocks, Jitdump};

const MAX_JITDUMPS: usize = 16;

impl Follower {
    pub(super) fn read_dumps(&mut self, recorder: &mut Recorder<impl Write>) {
        let (pid, kind) = (self.process_fs.pid, self.kind());
        if std::mem::take(&mut self.may_have_new_dump) {
            for entry in self
                .process_fs
                .maps()
                .into_iter()
                .filter(|it| self.process_fs.is_jitdump(&it.path))
                .collect::<Vec<_>>()
            {
                if self.dumps.len() < MAX_JITDUMPS
                    && self.dumps.iter().all(|it| it.0.path != entry.path)
                {
                    self.dumps.push((Tail::new(entry.path), Jitdump::default()));
                }
            }
        }
        for (tail, dump) in &mut self.dumps {
            tail.read(&self.process_fs, |bytes, is_start| {
                if is_start {
                    *dump = Jitdump::default();
                }
                let (ticks, now) = (arch::ticks(), clock::now());
                let clocks = Clocks {
                    started: self.process_fs.started,
                    last_read: self.read_at,
                    now,
                    monotonic_offset: self.process_fs.clock_offset,
                    realtime_offset: offset_of_clock(ClockId::Realtime),
                    ticks,
                    tick_length: (now - self.first_ticks.1) as f64
                        / ticks.wrapping_sub(self.first_ticks.0) as f64,
                };
                let (events, used) = dump.parse(bytes, kind, &clocks)?;
                self.has_dumped |= !events.is_empty();
                recorder.apply_code(pid, events);
                Ok(used)
            });
        }
    }
}
