//! The Java heap. A JVMTI agent samples allocations, and reports their frees and the collector's pauses.

mod counters;
mod load;
mod messages;

use std::collections::VecDeque;
use std::io::{BufReader, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use counters::GcCounters;
pub use messages::{HeapDecoder, HeapMessage};
use perftap_format::Block;
use perftap_stacks::{Event, Mapping};
use perftap_sys::threads::lock;

use super::vm_info::VmInfo;
use crate::jit::ProcessFs;
use crate::late_events::{ThreadIdMap, write_collections};
use crate::runtime::{DEFAULT_HEAP_INTERVAL, InstanceContext};

/// The size of the agent's buffer.
const MAX_MESSAGE_SIZE: u32 = 4 << 20;
/// While this many messages wait for the session, no more are read, and the agent drops them.
const MAX_WAITING: usize = 20_000;
const LAST_MESSAGES_TIMEOUT: Duration = Duration::from_secs(3);

/// The agent in one JVM. A thread of its own loads it and reads its messages, so that no JVM can block
/// the recorder. Dropping this switches the agent off.
pub(super) struct JavaHeap {
    shared: Arc<(Mutex<ConnectionState>, Condvar)>,
    interval: u32,
    threads: ThreadIdMap,
}

#[derive(Default)]
struct ConnectionState {
    messages: VecDeque<HeapMessage>,
    connection: Option<Arc<UnixStream>>,
    failure: Option<String>,
    is_stopping: bool,
    has_ended: bool,
}

impl JavaHeap {
    /// `library` is the code of `libjvm.so`. The JVM may still be starting.
    pub(super) fn start(
        library: Mapping,
        interval: Option<u32>,
        process: &mut InstanceContext,
    ) -> Self {
        let (shared, interval) = (
            Arc::<(Mutex<ConnectionState>, Condvar)>::default(),
            interval.unwrap_or(DEFAULT_HEAP_INTERVAL),
        );
        let end = |shared: &(Mutex<ConnectionState>, Condvar), result: Result<()>| {
            let mut state = lock(&shared.0);
            (state.failure, state.has_ended) = (result.err().map(|it| format!("{it:#}")), true);
            shared.1.notify_all();
        };
        let (worker, process_fs) = (shared.clone(), process.files.process_fs().clone());
        let work = move || end(&worker, run(&library, &process_fs, interval, &worker));
        if let Err(error) = thread::Builder::new().name("jvm".into()).spawn(work) {
            end(&shared, Err(error.into()));
        }
        Self { shared, interval, threads: ThreadIdMap::new(process) }
    }

    pub(super) fn wait_until_ready(&self) -> Result<()> {
        let is_loading = |it: &mut ConnectionState| it.connection.is_none() && !it.has_ended;
        let state = self.shared.1.wait_while(lock(&self.shared.0), is_loading);
        match state.unwrap_or_else(PoisonError::into_inner).failure.take() {
            Some(why) => {
                bail!("{why}. Without --runtime-attach, memory mode shows its native memory")
            }
            None => Ok(()),
        }
    }

    pub(super) fn event(&mut self, event: &Event, process: &mut InstanceContext) {
        self.threads.event(event, process);
    }

    pub(super) fn forget_ids(&mut self) {
        self.threads.forget_ids();
    }

    /// Has the agent switch itself off, and send its last messages.
    pub(super) fn stop(&self) {
        let mut state = lock(&self.shared.0);
        state.is_stopping = true;
        state.connection.iter().for_each(|it| drop(it.shutdown(Shutdown::Write)));
        self.shared.1.notify_all();
    }

    pub(super) fn finish(&mut self, process: &mut InstanceContext) {
        self.stop();
        let (state, changed) = &*self.shared;
        drop(changed.wait_timeout_while(lock(state), LAST_MESSAGES_TIMEOUT, |it| !it.has_ended));
        self.tick(process);
    }

    /// Writes the messages that are not ahead of the kernel's events.
    pub(super) fn tick(&mut self, process: &mut InstanceContext) {
        let (pid, now, mut state) = (process.pid, process.session.now(), lock(&self.shared.0));
        let due = Vec::from_iter(std::iter::from_fn(|| {
            state.messages.pop_front_if(|it| it.time() <= now)
        }));
        let mut lacks = state.failure.take().map(|why| format!("its Java heap: {why}"));
        drop(state);
        self.shared.1.notify_all();
        self.threads.tick(now);
        let mut collections = Vec::new();
        for message in due {
            match message {
                HeapMessage::Allocated { time, tid, number, class, size, frames, is_whole } => {
                    let Some(thread) = self.threads.find(tid, time, process) else { continue };
                    let recorder = process.session.recorder();
                    let (time, stack) =
                        (recorder.relative(time), recorder.managed_stack(&frames, is_whole));
                    let block = Block { thread, stack, size, interval: self.interval };
                    process.objects.allocate(
                        time,
                        (pid, number),
                        Some(class),
                        block,
                        recorder.writer(),
                    );
                    process.session.count_allocation();
                }
                HeapMessage::Freed { time, number } => {
                    let recorder = process.session.recorder();
                    process.objects.reclaim(
                        recorder.relative(time),
                        (pid, &[number]),
                        None,
                        recorder.writer(),
                    );
                }
                HeapMessage::Pause(collection) => collections.push(collection),
                HeapMessage::Lost(_) => {
                    lacks = Some(
                        "some allocations, which came too fast; try a longer --interval".into(),
                    )
                }
            }
        }
        write_collections(collections, process);
        if let Some(lacks) = lacks {
            let name = process.session.recorder().name(pid).unwrap_or_default().to_owned();
            process.session.notice(format!("{name} (pid {pid}) lacks {lacks}."));
        }
    }
}

impl Drop for JavaHeap {
    fn drop(&mut self) {
        self.stop();
    }
}

fn run(
    library: &Mapping,
    process_fs: &ProcessFs,
    interval: u32,
    (state, changed): &(Mutex<ConnectionState>, Condvar),
) -> Result<()> {
    let is_wanted = &|| !lock(state).is_stopping;
    let memory =
        || crate::frames::remote_memory(process_fs.memory().into_iter().map(Arc::new).collect());
    let info = load::wait_for(process_fs, is_wanted, || {
        Ok(VmInfo::read(library, process_fs, &memory()).filter(|it| it.has_started(process_fs)))
    })?;
    info.attach_blocker.map_or(Ok(()), |why| bail!(why))?;
    let counters = info.structs.and_then(|it| GcCounters::find(&it, &memory())).unwrap_or_default();
    // To the JVM, 0 means every allocation.
    let interval = if interval == 1 { 0 } else { interval };
    let connection = Arc::new(load::load(process_fs, interval, &counters, is_wanted)?);
    lock(state).connection = Some(connection.clone());
    changed.notify_all();
    if !is_wanted() {
        connection.shutdown(Shutdown::Write)?;
    }
    let (mut input, mut decoder) =
        (BufReader::new(&*connection), HeapDecoder::new(counters, process_fs.clock_offset));
    let (mut header, mut body, mut size_since_stop) = ([[0; 4]; 2], Vec::new(), 0);
    while input.read_exact(header.as_flattened_mut()).is_ok() {
        let [kind, size] = header.map(u32::from_le_bytes);
        ensure!(size <= MAX_MESSAGE_SIZE, "its agent has sent corrupt data");
        body.resize(size as usize, 0);
        if input.read_exact(&mut body).is_err() {
            break;
        }
        let is_full =
            |it: &mut ConnectionState| it.messages.len() >= MAX_WAITING && !it.is_stopping;
        let message = decoder.decode(kind, &body);
        let mut state =
            changed.wait_while(lock(state), is_full).unwrap_or_else(PoisonError::into_inner);
        if state.is_stopping {
            // Only what the agent's two buffers held is still to come.
            size_since_stop += size as usize + size_of_val(&header);
            ensure!(size_since_stop <= 3 * MAX_MESSAGE_SIZE as usize, "its agent does not stop");
        }
        state.messages.extend(message);
    }
    Ok(())
}
