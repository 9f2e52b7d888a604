//! One program that has generated code or a runtime.

use std::rc::Rc;

use anyhow::Result;
use perftap_stacks::{Event, EventKind, ManagedObjectTable, Mapping, RawSample, Scheduling};

use crate::jit::{JitFiles, ProcessFs, TempFiles};
use crate::registry::{Detected, SymbolFormatter};
use crate::runtime::{Instance, InstanceContext, SessionContext};

/// A program that was set up to write names, but has fewer stacks than this, may have exited before
/// it could write any.
const FEW_STACKS: u64 = 50;

pub(super) struct Program {
    files: JitFiles,
    /// In the order of [`crate::RUNTIMES`], each with its position there.
    instances: Vec<(usize, Box<dyn Instance>)>,
    stacks: u64,
    /// Whether `stacks` counts real stacks. Those of allocations are not seen here.
    has_samples: bool,
}

impl Program {
    pub(super) fn new(process_fs: ProcessFs, temp_files: TempFiles, has_samples: bool) -> Self {
        let files = JitFiles::new(process_fs, Rc::new(SymbolFormatter(None)), temp_files);
        Self { files, instances: Vec::new(), stacks: 0, has_samples }
    }

    pub(super) fn add_runtime(
        &mut self,
        detected: Detected,
        objects: &mut ManagedObjectTable,
        session: &mut dyn SessionContext,
        attach: impl FnOnce(&mut InstanceContext) -> Box<dyn Instance>,
    ) {
        // A forked child may have inherited it.
        let Err(index) = self.instances.binary_search_by_key(&detected.rank(), |it| it.0) else {
            return;
        };
        if index == 0 {
            self.files.names = Rc::new(SymbolFormatter(Some(detected.runtime)));
        }
        let (pid, stacks, files) = (self.pid(), self.stacks, &mut self.files);
        let instance = attach(&mut InstanceContext { pid, stacks, files, objects, session });
        self.instances.insert(index, (detected.rank(), instance));
    }

    pub(super) fn wait_until_ready(&self) -> Result<()> {
        self.instances.iter().try_for_each(|it| it.1.wait_until_ready())
    }

    /// A runtime announces its jitdump by mapping the file's first page.
    pub(super) fn map_anonymous(&mut self, mapping: &Mapping) {
        if mapping.end - mapping.start == perftap_sys::page_size() && mapping.offset == 0 {
            self.files.look_for_jitdump();
        }
    }

    pub(super) fn event(
        &mut self,
        event: &mut Event,
        objects: &mut ManagedObjectTable,
        session: &mut dyn SessionContext,
    ) {
        if let EventKind::Sample(_)
        | EventKind::SwitchSample(..)
        | EventKind::Scheduling(Scheduling::SwitchOut(_) | Scheduling::FoundOffCpu(_)) =
            event.kind
        {
            self.note_stack(event.time, objects, session);
        }
        self.each(objects, session, |instance, process| instance.event(event, process));
    }

    pub(super) fn note_stack(
        &mut self,
        time: u64,
        objects: &mut ManagedObjectTable,
        session: &mut dyn SessionContext,
    ) {
        self.stacks += 1;
        self.read_files(time, objects, session);
    }

    pub(super) fn fix_stack(
        &mut self,
        sample: &mut RawSample,
        time: u64,
        objects: &mut ManagedObjectTable,
        session: &mut dyn SessionContext,
    ) {
        self.each(objects, session, |instance, process| instance.fix_stack(sample, time, process));
    }

    pub(super) fn tick(
        &mut self,
        objects: &mut ManagedObjectTable,
        session: &mut dyn SessionContext,
    ) {
        self.each(objects, session, |instance, process| instance.tick(process));
    }

    pub(super) fn has_late_events(&self) -> bool {
        self.instances.iter().any(|it| it.1.has_late_events())
    }

    pub(super) fn forget_ids(&mut self) {
        self.instances.iter_mut().for_each(|it| it.1.forget_ids());
    }

    pub(super) fn stop(&mut self) {
        self.instances.iter_mut().for_each(|it| it.1.stop());
    }

    /// The program of a child that was forked at `time`.
    pub(super) fn fork(
        &mut self,
        pid: u32,
        time: u64,
        objects: &mut ManagedObjectTable,
        session: &mut dyn SessionContext,
    ) -> Option<Self> {
        self.read_files(time, objects, session);
        let mut files = self.files.fork(pid, time)?;
        let inherited = self.instances.iter().filter_map(|it| Some((it.0, it.1.fork(&mut files)?)));
        Some(Self {
            instances: inherited.collect(),
            files,
            stacks: 0,
            has_samples: self.has_samples,
        })
    }

    /// Gives the recorder the final names, and says which are missing.
    pub(super) fn finish(
        mut self,
        has_seen_start: bool,
        objects: &mut ManagedObjectTable,
        session: &mut dyn SessionContext,
    ) {
        self.each(objects, session, |instance, process| instance.finish(process));
        if self.stacks == 0 {
            return;
        }
        self.read_files(u64::MAX, objects, session);
        let Some(stats) = session.recorder().finish_generated_code(self.pid()) else { return };
        let is_short_lived = self.stacks < FEW_STACKS && has_seen_start;
        if !is_short_lived && (stats.named + stats.unnamed > 0 || self.has_samples) {
            let name = session.recorder().name(self.pid()).unwrap_or_default().to_owned();
            let own = self.instances.iter().flat_map(|it| it.1.notices(&name, &self.files, stats));
            self.files
                .notices(&name, stats)
                .into_iter()
                .chain(own)
                .for_each(|it| session.notice(it));
        }
    }

    /// Reads the files, unless that has been done since `time`.
    fn read_files(
        &mut self,
        time: u64,
        objects: &mut ManagedObjectTable,
        session: &mut dyn SessionContext,
    ) {
        if self.files.is_behind(time) {
            self.files.begin(session.recorder());
            self.each(objects, session, |instance, process| instance.before_reading_files(process));
            self.files.read(session.recorder());
            self.each(objects, session, |instance, process| instance.after_reading_files(process));
        }
    }

    fn each(
        &mut self,
        objects: &mut ManagedObjectTable,
        session: &mut dyn SessionContext,
        mut call: impl FnMut(&mut dyn Instance, &mut InstanceContext),
    ) {
        let (pid, stacks, files) = (self.pid(), self.stacks, &mut self.files);
        let mut process = InstanceContext { pid, stacks, files, objects, session };
        self.instances.iter_mut().for_each(|it| call(&mut *it.1, &mut process));
    }

    fn pid(&self) -> u32 {
        self.files.process_fs().pid
    }
}
