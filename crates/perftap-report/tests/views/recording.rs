//! Builds recordings whose answers are known. The `perftap` crate's tests use it too.

use std::collections::HashMap;

use perftap_format::*;

pub const MS: u64 = 1_000_000;

pub struct Recording {
    pub writer: Writer<Vec<u8>>,
    /// An offset added to every address, to simulate a different build.
    build: u8,
    modules: HashMap<String, ModuleId>,
    frames: HashMap<Vec<String>, FrameId>,
}

fn setup(event: &str, weight: Weight) -> Setup {
    let (mode, collector, event) = ("sample".into(), "perf".into(), event.into());
    Setup { mode, collector, event, label: None, weight, interval: MS, kernel: true }
}

impl Recording {
    /// CPU time, sampled by the timer every millisecond.
    pub fn new() -> Self {
        Self::of("timer", Weight::CpuTime, 0)
    }

    pub fn of(event: &str, weight: Weight, build: u8) -> Self {
        let mut writer = Writer::new(Vec::new(), Origin::default()).unwrap();
        writer.setup(setup(event, weight));
        Self { writer, build, modules: HashMap::new(), frames: HashMap::new() }
    }

    /// Like `new`, in concurrency mode.
    pub fn concurrency() -> Self {
        Self::in_mode("concurrency")
    }

    /// Like `new`, in a mode that runs beside the sampler.
    pub fn in_mode(mode: &str) -> Self {
        let mut it = Self::new();
        it.writer.setup(Setup { mode: mode.into(), ..setup("timer", Weight::CpuTime) });
        it
    }

    /// A mode in which only the agent runs, with its event: `call` or `allocation`.
    pub fn of_agent(mode: &str, event: &str) -> Self {
        let (mut it, mode, collector) = (Self::new(), mode.into(), "agent".into());
        it.writer.setup(Setup { mode, collector, interval: 1, ..setup(event, Weight::CpuTime) });
        it
    }

    pub fn process(&mut self, pid: u32, name: &str) -> ProcessId {
        self.writer.process(Process { pid, parent_pid: 1, name: name.into(), start: 0 })
    }

    pub fn thread(&mut self, process: ProcessId, tid: u32, name: &str) -> ThreadId {
        self.writer.thread(Thread { process, tid, name: name.into(), start: 0 })
    }

    /// The only thread of a process `app`.
    pub fn app(&mut self) -> ThreadId {
        let process = self.process(10, "app");
        self.thread(process, 10, "app")
    }

    pub fn module(&mut self, path: &str) -> ModuleId {
        let kind = match path {
            "[kernel]" => ModuleKind::Kernel,
            "[labels]" => ModuleKind::Labels,
            "[python]" | "[java]" | "[jit]" | "App.dll" => ModuleKind::Anonymous,
            _ => ModuleKind::Elf,
        };
        let module =
            Module { path: path.into(), build_id: vec![self.build; 20], kind, modified: 0 };
        *self.modules.entry(path.into()).or_insert_with(|| self.writer.module(module))
    }

    /// Builds a stack from calls, outermost first, each `[MODULE!]NAME[@FILE:LINE]`. A function
    /// starts at its line rounded down to a multiple of ten. A leading `+` marks an inlined call,
    /// the name `?` an unnamed function, and a first call `...` a truncated stack.
    pub fn stack(&mut self, calls: &[&str]) -> StackId {
        let (root, calls) = match calls {
            ["...", rest @ ..] => (StackId::TRUNCATED, rest),
            _ => (StackId::WHOLE, calls),
        };
        calls.chunk_by(|_, next| next.starts_with('+')).fold(root, |parent, calls| {
            let frame = self.frame(calls);
            self.writer.stack(parent, frame)
        })
    }

    fn frame(&mut self, calls: &[&str]) -> FrameId {
        let key: Vec<_> = calls.iter().map(|call| call.to_string()).collect();
        if let Some(&frame) = self.frames.get(&key) {
            return frame;
        }
        let module = self.module(calls[0].split_once('!').map_or("/opt/app", |it| it.0));
        let start = 0x1000 * (self.frames.len() as u64 + 1) + u64::from(self.build);
        let (frame, _) =
            self.writer.frame(Frame { module, address: start + 4, found: Found::ByTable });
        let call = |text: &&str| {
            let inlined = text.strip_prefix('+');
            let text = inlined.unwrap_or(text.split_once('!').map_or(text, |it| it.1));
            let (name, place) =
                text.split_once('@').map_or((text, None), |it| (it.0, it.1.split_once(':')));
            let at = place.map(|(path, line)| SourceLine {
                file: self.writer.file(SourceFile { path: path.into(), md5: None }),
                line: line.parse().unwrap(),
            });
            let function = self.writer.function(Function {
                module,
                name: (name != "?").then(|| name.into()),
                extent: inlined.is_none().then_some(Extent { start, size: 16 }),
                source: at.map(|at| SourceLine { line: at.line / 10 * 10, ..at }),
            });
            Call { function, at }
        };
        let calls = calls.iter().map(call).collect();
        self.writer.name(FrameName { frame, calls });
        self.frames.insert(key, frame);
        frame
    }

    /// Adds a sample in each of these milliseconds. `stack` is a space-separated list of calls.
    pub fn run(&mut self, thread: ThreadId, milliseconds: std::ops::Range<u64>, stack: &str) {
        let stack = self.stack(&stack.split_whitespace().collect::<Vec<_>>());
        for time in milliseconds {
            self.writer.sample(Sample { time: time * MS, thread, stack, weight: MS, cpu: 0 });
        }
    }

    pub fn gap(
        &mut self,
        thread: ThreadId,
        milliseconds: std::ops::Range<u64>,
        cause: GapCause,
        weight: u64,
    ) {
        let (start, end) = (milliseconds.start * MS, milliseconds.end * MS);
        self.writer.add(Gap { start, end, thread, cause, weight });
    }

    pub fn mark(&mut self, millisecond: u64, id: Option<i64>, text: &str) {
        self.writer.add(Mark { time: millisecond * MS, id, text: text.into(), thread: None });
    }

    /// Ends the recording cleanly.
    pub fn end(mut self, millisecond: u64) -> Vec<u8> {
        self.writer.add(End { time: millisecond * MS, cut_short: None });
        self.writer.finish().unwrap()
    }
}

/// One second in which two programs use 1,000 ms of CPU time, 100 ms of it without samples.
pub fn shop() -> Vec<u8> {
    let mut it = Recording::new();
    let (server, backup) = (it.process(10, "server"), it.process(20, "backup"));
    let (main, worker) = (it.thread(server, 10, "server"), it.thread(server, 11, "worker"));
    let (unknown, copier) = (it.thread(server, 0, ""), it.thread(backup, 20, "backup"));
    let start = "/usr/lib/libc.so.6!start main@main.c:12";
    it.run(main, 0..400, &format!("{start} parse@parse.c:21 +scan@parse.c:35"));
    it.run(main, 400..500, &format!("{start} parse@parse.c:22"));
    it.run(main, 500..550, &format!("{start} scan@parse.c:36"));
    it.run(worker, 500..700, &format!("{start} sort@sort.c:11 sort@sort.c:11 sort@sort.c:13"));
    it.run(worker, 700..750, "... sort@sort.c:13");
    it.run(copier, 800..900, &format!("{start} /usr/lib/libc.so.6!write [kernel]!copy"));
    it.gap(unknown, 0..1000, GapCause::Lost, 100 * MS);
    it.writer.add(CpuTime {
        start: 0,
        end: 1000 * MS,
        process: server,
        total: 900 * MS,
        system: 0,
    });
    it.writer.add(CpuTime {
        start: 0,
        end: 1000 * MS,
        process: backup,
        total: 100 * MS,
        system: 0,
    });
    it.mark(400, Some(7), "warm");
    it.mark(700, None, "done");
    it.writer.add(Span { start: 500 * MS, end: 600 * MS, thread: worker, text: "request".into() });
    it.writer.add(Switch { time: 750 * MS, task: None, on: false });
    it.writer.add(Switch { time: 800 * MS, task: None, on: true });
    let memory =
        it.writer.counter(Counter { name: "memory".into(), unit: "bytes".into(), pid: Some(10) });
    it.writer.add(Readings { time: 250 * MS, values: vec![(memory, 4096.0)] });
    it.writer.add(Readings { time: 750 * MS, values: vec![(memory, 8192.0)] });
    let fields = vec!["path".into(), "flags".into()];
    let kind = it.writer.event_type(EventType { name: "fs:open".into(), fields });
    let values = vec![FieldValue::Text("/a b".into()), FieldValue::Hex(0x42)];
    it.writer.add(LoggedEvent { time: 850 * MS, thread: copier, kind, values });
    it.end(1000)
}
