//! The capabilities and kernel settings that decide what a user may record.

use perftap_capture::events::{self, SamplingRate};
use perftap_capture::{denial, ptrace};
use perftap_proc as proc;
use perftap_report::display::units;
use perftap_service::client;
use perftap_service::policy::{self, Rights};
use perftap_sys::users;
use rustix::process::{Resource, geteuid, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use serde::Serialize;

const CAPABILITIES: [(CapabilitySet, &str); 7] = [
    (CapabilitySet::SYS_ADMIN, "CAP_SYS_ADMIN"),
    (CapabilitySet::BPF, "CAP_BPF"),
    (CapabilitySet::PERFMON, "CAP_PERFMON"),
    (CapabilitySet::SYS_PTRACE, "CAP_SYS_PTRACE"),
    (CapabilitySet::DAC_OVERRIDE, "CAP_DAC_OVERRIDE"),
    (CapabilitySet::IPC_LOCK, "CAP_IPC_LOCK"),
    (CapabilitySet::SYSLOG, "CAP_SYSLOG"),
];

/// The current user's privileges on this machine.
#[derive(Serialize)]
pub struct Privileges {
    pub user: String,
    pub uid: u32,
    /// The effective capabilities that matter to perftap.
    pub capabilities: Vec<&'static str>,
    /// `None` where the kernel has no such setting.
    pub perf_event_paranoid: Option<i32>,
    pub yama_ptrace_scope: Option<u32>,
    pub has_seccomp_filter: bool,
    pub may_open_perf_events: bool,
    pub may_call_ptrace: bool,
    /// In bytes; `None` for no limit.
    pub locked_memory: Option<u64>,
    /// `None` where perf events are denied, so that they cannot be tried.
    pub has_hardware_counters: Option<bool>,
    pub may_read_tracefs: bool,
    /// A description of what the service grants this user; `None` if the service is not running.
    pub service: Option<String>,
    #[serde(skip)]
    pub service_rights: Rights,
}

impl Privileges {
    pub fn detect() -> Self {
        let uid = geteuid().as_raw();
        let own = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
        let held = CAPABILITIES.iter().filter(|(capability, _)| own.contains(*capability));
        let may_open_perf_events = denial::can_sample_self();
        let rights = client::rights();
        let has_counter = || events::resolve("instructions", SamplingRate::Default).is_ok();
        Self {
            user: users::name_of(uid),
            uid,
            capabilities: held.map(|&(_, name)| name).collect(),
            perf_event_paranoid: proc::sysctl("kernel/perf_event_paranoid"),
            yama_ptrace_scope: proc::sysctl("kernel/yama/ptrace_scope"),
            has_seccomp_filter: proc::status_field(std::process::id(), "Seccomp")
                .is_some_and(|mode| mode != "0"),
            may_open_perf_events,
            may_call_ptrace: ptrace::is_allowed(),
            locked_memory: getrlimit(Resource::Memlock).maximum,
            has_hardware_counters: may_open_perf_events.then(has_counter),
            may_read_tracefs: events::may_read_tracefs(),
            service: rights.as_ref().map(|it| it.describe(&policy::UserIdentity::own())),
            service_rights: rights.unwrap_or_default(),
        }
    }

    pub fn has(&self, capability: &str) -> bool {
        self.capabilities.contains(&capability)
    }

    /// Each setting, and its value in words.
    pub fn rows(&self) -> Vec<[String; 2]> {
        let either = |is_so, yes: &str, no: &str| if is_so { yes } else { no }.to_owned();
        let number = |value: Option<i64>| value.map_or("absent".into(), |it| it.to_string());
        let capabilities = self.capabilities.join(" ");
        let counters = self.has_hardware_counters.map(|has| either(has, "present", "absent"));
        let rows = [
            ("account", format!("{} (uid {})", self.user, self.uid)),
            ("capabilities", either(capabilities.is_empty(), "none that matter", &capabilities)),
            ("kernel.perf_event_paranoid", number(self.perf_event_paranoid.map(Into::into))),
            ("kernel.yama.ptrace_scope", number(self.yama_ptrace_scope.map(Into::into))),
            ("seccomp", either(self.has_seccomp_filter, "a filter is in force", "no filter")),
            ("perf events", either(self.may_open_perf_events, "allowed", "denied")),
            ("ptrace", either(self.may_call_ptrace, "allowed", "denied")),
            ("locked memory", self.locked_memory.map_or("unlimited".into(), units::bytes)),
            ("tracefs", either(self.may_read_tracefs, "readable", "not readable")),
            ("hardware counters", counters.unwrap_or("cannot be tried".into())),
            ("perftap service", self.service.clone().unwrap_or("not running".into())),
        ];
        rows.map(|(name, value)| [name.to_owned(), value]).into()
    }
}
