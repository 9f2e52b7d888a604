//! The environment variables that make a launched program's runtimes provide symbols and unwindable
//! stacks.
//!
//! They are set for every program, since a script or a child may start the runtime.

use std::ffi::OsString;
use std::path::Path;

use super::{Kind, Runtime};

/// For V8, the log file `+` means an unnamed temporary file.
const NODE_ARGUMENTS: &str =
    "--perf-basic-prof --interpreted-frames-native-stack --logfile=+ --no-logfile-per-isolate";

/// What a session records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The stacks of samples or waits.
    Stacks,
    /// Allocations.
    Memory,
}

/// What a launch adds to the environment.
#[derive(Debug, Default)]
pub struct Setup {
    /// The variables, each with whatever the user had in it.
    pub variables: Vec<(&'static str, OsString)>,
    /// Arguments to put before the user's.
    pub arguments: Vec<&'static str>,
    /// The runtimes that write files only because of this setup.
    pub writers: Vec<Kind>,
}

/// What is launched, and where.
pub struct Launching<'a> {
    /// The program's file.
    pub program: &'a Path,
    /// Whether its user may create files in `/tmp`.
    pub may_write_tmp: bool,
    /// Whether it may create files in the current directory.
    pub may_write_here: bool,
}

/// Looks up a variable of the user's environment.
type Environment<'a> = &'a dyn Fn(&str) -> Option<OsString>;

impl Setup {
    /// The set-up for every runtime, on top of the user's environment.
    pub fn new(purpose: Purpose, launching: &Launching, environment: Environment) -> Self {
        let mut setup = Self::default();
        // If it cannot write its map, Node aborts and the JVM prints a warning on standard output.
        if launching.may_write_tmp {
            setup.jvm(environment);
        }
        // Heap stacks end at generated code, so Python's trampolines would hide their native
        // callers.
        if launching.may_write_tmp && purpose == Purpose::Stacks {
            setup.node(launching, environment);
            setup.python(environment);
        }
        setup
    }

    fn jvm(&mut self, environment: Environment) {
        // Before Java 16 there is no map, and an unknown option would keep the JVM from starting.
        let options = "-XX:+IgnoreUnrecognizedVMOptions -XX:+PreserveFramePointer \
                       -XX:+StartAttachListener -XX:+UnlockDiagnosticVMOptions \
                       -XX:+DumpPerfMapAtExit";
        self.prepend(Kind::Jvm, "JAVA_TOOL_OPTIONS", options, environment);
    }

    /// With these options V8 also logs: to the current directory, or else to standard output. Only
    /// an argument can send that elsewhere.
    fn node(&mut self, launching: &Launching, environment: Environment) {
        let options = "--perf-basic-prof --interpreted-frames-native-stack";
        if launching.may_write_here {
            self.prepend(Kind::Node, "NODE_OPTIONS", options, environment);
        } else if Runtime::of_program(launching.program).is_some_and(|it| it.kind == Kind::Node) {
            self.arguments.extend(NODE_ARGUMENTS.split(' '));
            self.writers.push(Kind::Node);
        }
    }

    fn python(&mut self, environment: Environment) {
        if ["PYTHONPERFSUPPORT", "PYTHON_PERF_JIT_SUPPORT"].map(environment) == [None, None] {
            self.variables.push(("PYTHONPERFSUPPORT", "1".into()));
            self.writers.push(Kind::Python);
        }
    }

    /// The user's own options come last, so they take precedence.
    fn prepend(&mut self, kind: Kind, name: &'static str, ours: &str, environment: Environment) {
        let (mut value, theirs) = (OsString::from(ours), environment(name).unwrap_or_default());
        if !kind.is_asked_for_files(&theirs.to_string_lossy()) {
            self.writers.push(kind);
        }
        if !theirs.is_empty() {
            value.extend([" ".into(), theirs]);
        }
        self.variables.push((name, value));
    }
}

impl Kind {
    /// Whether these options of the user's make the runtime write a map, which is then theirs to
    /// keep.
    pub(super) fn is_asked_for_files(self, options: &str) -> bool {
        let signs: &[&str] = match self {
            Self::DotNet => &[],
            Self::Jvm => &["+DumpPerfMapAtExit"],
            Self::Node => &["--perf-basic-prof", "--perf_basic_prof", "--prof"],
            Self::Python => &["-X perf", "-Xperf"],
        };
        signs.iter().any(|sign| options.replace(NODE_ARGUMENTS, "").contains(sign))
    }
}
