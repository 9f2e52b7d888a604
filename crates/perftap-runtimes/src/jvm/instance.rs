//! One JVM: its perf maps, and its heap.

use std::time::{Duration, Instant};

use anyhow::Result;
use perftap_stacks::{Event, EventKind, JitSymbolStats, Mapping};
use rustix::fs::FileType;

use super::heap::JavaHeap;
use super::map_requests::{AttachPolicy, MapRequests};
use super::vm_info::{VARIABLES, VmInfo};
use crate::frames::remote_memory;
use crate::jit::{JitFiles, MapUpdates, ProcessFs};
use crate::launch::RecordingKind;
use crate::runtime::{AttachOptions, Instance, InstanceContext};

/// How long to wait for the final perf map.
const FINAL_MAP_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Jvm {
    /// The code of `libjvm.so`.
    library: Option<Mapping>,
    /// `None` until it has started.
    info: Option<VmInfo>,
    requests: MapRequests,
    /// Whether the user's own options ask for a perf map.
    wants_map: bool,
    /// The process's number of stacks when it last wrote a map.
    stacks_at_last_map: u64,
    /// Whether its frames are read from its structures.
    has_frames: bool,
    /// If its heap is to be recorded, the options for that, until the library is mapped.
    heap_options: Option<AttachOptions>,
    heap: Option<JavaHeap>,
}

impl Jvm {
    pub(super) fn new(attach: AttachOptions, process: &mut InstanceContext) -> Self {
        let has_heap = attach.purpose == RecordingKind::Memory && process.session.may_signal();
        let policy = match () {
            // Its attach listener takes one request at a time, and the agent names its frames.
            () if has_heap => AttachPolicy::Read,
            () if process.session.may_signal() => AttachPolicy::Signal,
            () if attach.is_set_up => AttachPolicy::Ask,
            () => AttachPolicy::Read,
        };
        // If the launch set the variables, it has already checked the user's values.
        let variables: &[_] = if attach.is_set_up { &[] } else { &VARIABLES };
        let options = process.files.process_fs().options(variables);
        let wants_map = options.is_some_and(|it| asks_for_map(&it));
        process.files.set_map_updates(MapUpdates::Rewritten);
        if attach.is_set_up && !wants_map {
            process.files.remove_map_afterwards(remove_attach_socket);
        }
        let requests = MapRequests::new(policy);
        Self {
            library: None,
            info: None,
            requests,
            wants_map,
            stacks_at_last_map: 0,
            has_frames: false,
            heap_options: has_heap.then_some(attach),
            heap: None,
        }
    }

    /// Reads the options of a JVM that has started.
    fn inspect(&self, files: &JitFiles) -> Option<VmInfo> {
        let memory = remote_memory(files.open_memory().into_iter().collect());
        VmInfo::read(self.library.as_ref()?, files.process_fs(), &memory)
    }

    /// Advances the request for a map, or starts one if it `is_wanted`. Returns whether a map has
    /// arrived.
    fn update_names(&mut self, is_wanted: bool, process: &mut InstanceContext) -> bool {
        let (files, recorder) = (&mut *process.files, process.session.recorder());
        self.has_frames = process.has_frames;
        let Some(info) = &self.info else { return false };
        let is_wanted = is_wanted && !self.has_frames && !files.has_jitdump_names();
        let asked_at = self.requests.poll(files.process_fs(), info.attach_blocker, is_wanted);
        files.is_map_being_written = self.requests.is_busy();
        if self.requests.is_busy() && !files.is_map_open() && !self.wants_map {
            files.remove_map_afterwards(remove_attach_socket);
        }
        if let Some(asked_at) = asked_at {
            files.read_requested_map(asked_at, recorder);
            self.stacks_at_last_map = process.stacks;
        }
        asked_at.is_some()
    }
}

impl Instance for Jvm {
    fn wait_until_ready(&self) -> Result<()> {
        self.heap.as_ref().map_or(Ok(()), JavaHeap::wait_until_ready)
    }

    fn has_late_events(&self) -> bool {
        self.heap.is_some()
    }

    fn forget_ids(&mut self) {
        self.heap.iter_mut().for_each(JavaHeap::forget_ids);
    }

    fn stop(&mut self) {
        self.heap.iter().for_each(JavaHeap::stop);
    }

    fn event(&mut self, event: &mut Event, process: &mut InstanceContext) {
        self.heap.iter_mut().for_each(|it| it.event(event, process));
        if let (None, EventKind::Mapped(mapping)) = (&self.library, &event.kind)
            && mapping.file.as_ref().is_some_and(|it| it.location.path.ends_with("libjvm.so"))
        {
            self.library = Some(mapping.clone());
            let start =
                |it: AttachOptions| JavaHeap::start(mapping.clone(), it.heap_interval, process);
            self.heap = self.heap_options.take().map(start);
        }
    }

    fn before_reading_files(&mut self, process: &mut InstanceContext) {
        let Some(info) = self.info.is_none().then(|| self.inspect(process.files)).flatten() else {
            return;
        };
        if !info.keeps_frame_pointers {
            process.session.recorder().distrust_frame_pointers(process.pid);
        }
        self.info = Some(info);
    }

    fn tick(&mut self, process: &mut InstanceContext) {
        self.heap.iter_mut().for_each(|it| it.tick(process));
        self.update_names(process.stacks > self.stacks_at_last_map, process);
    }

    fn finish(&mut self, process: &mut InstanceContext) {
        self.heap.iter_mut().for_each(|it| it.finish(process));
        if process.stacks == 0 {
            return;
        }
        let is_wanted = process.stacks > self.stacks_at_last_map
            && !process.session.recorder().has_ended(process.pid);
        let deadline = Instant::now() + FINAL_MAP_TIMEOUT;
        self.requests.expire_pause();
        while !self.update_names(is_wanted, process)
            && self.requests.is_busy()
            && Instant::now() < deadline
        {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn notices(&self, name: &str, files: &JitFiles, stats: JitSymbolStats) -> Vec<String> {
        if self.has_frames {
            let is_approximate = self.info.as_ref().is_some_and(|it| !it.has_exact_lines);
            return Vec::from_iter(is_approximate.then(|| {
                format!(
                    "In the compiled Java code of {name}, an inlined method without calls or loops \
                     counts as its caller, and a line is that of the next call or loop end. \
                     `-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints` makes both exact."
                )
            }));
        }
        let problem = self.requests.problem.as_ref();
        let mut notices = Vec::from_iter(
            problem.map(|it| format!("The JVM of {name} could not be asked for a map: {it}.")),
        );
        if !self.requests.has_answered && !files.has_jitdump_names() && stats.unnamed > 0 {
            notices.push(format!(
                "Compiled Java methods of {name} have no names{}. {} it with \
                 `-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit` and record until it \
                 exits.",
                if files.has_names() { " if they are newer than its map" } else { "" },
                if problem.is_some() { "Start" } else { "Record with --runtime-attach, or start" }
            ));
        }
        if self.info.as_ref().is_some_and(|info| !info.keeps_frame_pointers) {
            notices.push(format!(
                "The stacks of {name} end at compiled Java code. Start it with \
                 `-XX:+PreserveFramePointer`, or launch it with --runtime-setup."
            ));
        }
        notices
    }
}

/// Whether the user's own options make it write a map, which is then theirs to keep.
pub(super) fn asks_for_map(options: &str) -> bool {
    options.contains("+DumpPerfMapAtExit")
}

/// A killed JVM leaves its attach socket behind.
fn remove_attach_socket(process_fs: &ProcessFs) {
    if !process_fs.is_alive() {
        process_fs.remove_from_tmp(".java_pid", "", FileType::Socket);
    }
}
