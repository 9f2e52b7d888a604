//! The tracepoints of `--log-events`.

use anyhow::{Context, Result, ensure};
use perftap_format::{EventType, FieldValue};
use perftap_proc::fuzzy_match::{fold, suggestion};

use super::fields::{self, Field};
use super::tracefs::Tracefs;

/// Each one takes a descriptor per thread and CPU, and some milliseconds to close.
const MAX_TRACEPOINTS: usize = 128;

/// Only tracepoints that fire in the thread that caused them: one that fires in an interrupt would
/// be charged to whoever was running.
#[rustfmt::skip]
const GROUPS: &[(&str, &[&str])] = &[
    ("process", &[
        "sched:sched_process_fork", "sched:sched_process_exec", "sched:sched_process_exit",
    ]),
    ("thread", &["task:task_newtask", "task:task_rename", "sched:sched_process_exit"]),
    ("image", &["sched:sched_process_exec", "syscalls:sys_enter_mmap"]),
    ("disk", &["block:block_bio_queue"]),
    ("file", &[
        "syscalls:sys_enter_open", "syscalls:sys_enter_openat", "syscalls:sys_exit_openat",
        "syscalls:sys_enter_close", "syscalls:sys_enter_read", "syscalls:sys_enter_write",
        "syscalls:sys_enter_pread64", "syscalls:sys_enter_pwrite64", "syscalls:sys_enter_f*sync",
        "syscalls:sys_enter_unlink*", "syscalls:sys_enter_rename*",
    ]),
    ("pagefault", &["exceptions:page_fault_user"]),
    ("network", &[
        "syscalls:sys_enter_connect", "syscalls:sys_exit_accept*", "sock:sock_send_length",
        "sock:sock_recv_length",
    ]),
];

/// A tracepoint to log, and how to read its records.
#[derive(Clone, Debug)]
pub struct LoggedTracepoint {
    /// The `config` of its perf event.
    pub id: u64,
    /// Its name and the names of its fields.
    pub event_type: EventType,
    fields: Vec<Field>,
}

impl LoggedTracepoint {
    /// Whether its fields are known to reveal nothing about other processes.
    pub fn describes_own_thread_only(&self) -> bool {
        let name = self.event_type.name.as_str();
        let is_call = ["syscalls:", "raw_syscalls:"].iter().any(|it| name.starts_with(it));
        is_call || GROUPS.iter().any(|(_, members)| members.contains(&name))
    }

    /// A value for each field, from a sample's raw data (without its length). A field that the data
    /// does not hold is empty text.
    pub fn decode(&self, raw: &[u8]) -> Vec<FieldValue> {
        let value = |field: &Field| field.decode(raw).unwrap_or(FieldValue::Text(String::new()));
        self.fields.iter().map(value).collect()
    }
}

/// The tracepoints that remain after adding (`true`) or removing (`false`) each list in order.
pub fn logged_after(changes: &[(Vec<String>, bool)]) -> Result<Vec<LoggedTracepoint>> {
    let mut left = Vec::<LoggedTracepoint>::new();
    for (specs, is_added) in changes {
        let named = logged(specs)?;
        left.retain(|old| named.iter().all(|new| new.id != old.id));
        left.extend(named.into_iter().filter(|_| *is_added));
    }
    Ok(left)
}

/// Expands lists of groups, names and patterns to tracepoints, without duplicates.
pub fn logged(specs: &[String]) -> Result<Vec<LoggedTracepoint>> {
    let specs = specs.iter().flat_map(|list| list.split(',')).map(str::trim);
    let specs: Vec<&str> = specs.filter(|spec| !spec.is_empty()).collect();
    if specs.is_empty() {
        return Ok(Vec::new());
    }
    let tracefs = Tracefs::open().context("cannot log events")?;
    let mut names = Vec::new();
    for spec in specs {
        for name in expand(&tracefs, spec)? {
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    let count = names.len();
    ensure!(
        count <= MAX_TRACEPOINTS,
        "{count} tracepoints match, and at most {MAX_TRACEPOINTS} can be logged; narrow the \
         pattern (raw_syscalls:sys_enter logs every system call)"
    );
    let describe = |name: String| {
        let (id, fields) = (tracefs.id(&name)?, fields::parse(&tracefs.read(&name, "format")?));
        let event_type =
            EventType { name, fields: fields.iter().map(|f| f.name.clone()).collect() };
        Ok(LoggedTracepoint { id, event_type, fields })
    };
    names.into_iter().map(describe).collect()
}

fn expand(tracefs: &Tracefs, spec: &str) -> Result<Vec<String>> {
    if let Some((group, members)) = GROUPS.iter().find(|(group, _)| *group == fold(spec)) {
        let names: Vec<_> = members.iter().flat_map(|member| tracefs.matching(member)).collect();
        ensure!(!names.is_empty(), "this kernel has no `{group}` events ({})", members.join(", "));
        return Ok(names);
    }
    let names = tracefs.matching(spec);
    let groups = || GROUPS.iter().map(|(group, _)| group.to_string());
    ensure!(
        !names.is_empty(),
        "there is no event `{spec}` to log{}; give `subsystem:event` or one of {}",
        suggestion(spec, groups().chain(tracefs.matching("*"))),
        groups().collect::<Vec<_>>().join(", "),
    );
    Ok(names)
}
