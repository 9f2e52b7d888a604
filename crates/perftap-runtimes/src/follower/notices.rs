//! Explains why symbols are missing, and how to get them.

use perftap_stacks::JitSymbolStats;

use super::Follower;
use crate::{Kind, Runtime};

impl Follower {
    /// The notices for a program called `name` that has stacks in the recording.
    pub fn notices(&self, name: &str, outcome: JitSymbolStats) -> Vec<String> {
        let mut notices = Vec::new();
        let has_names = self.has_listed || self.has_dumped;
        for tail in self.dumps.iter().map(|it| &it.0).chain([&self.map]) {
            if let Some(problem) = tail.problem.as_ref().filter(|_| outcome.unnamed > 0) {
                notices.push(format!(
                    "Names for {name} were not taken from {}: {problem}.",
                    tail.path.display()
                ));
            }
        }
        if outcome.is_ambiguous && has_names {
            notices.push(format!(
                "The generated code of {name} overlaps: an address was reused, and its perf map \
                 does not say when, so the samples of that moment may have the other function's \
                 name. A jitdump has times."
            ));
        }
        match self.runtime {
            Some(Runtime { kind: Kind::Python, version: Some(version) }) if version < (3, 12) => {
                notices.push(format!(
                    "The Python functions of {name} have no frames: that needs Python 3.12 or \
                     later."
                ));
            }
            Some(Runtime { kind: Kind::Python, .. }) if !has_names => notices.push(format!(
                "The Python functions of {name} have no frames. Start it with `-X perf`, or launch \
                 it with --runtime-setup; both need Python 3.12 or later."
            )),
            Some(Runtime { kind: Kind::Node, .. }) if !has_names => notices.push(format!(
                "The JavaScript functions of {name} have no names. Start it with \
                 `--perf-basic-prof --interpreted-frames-native-stack`, or launch it with \
                 --runtime-setup."
            )),
            _ => {}
        }
        let Some(jvm) = &self.jvm else { return notices };
        notices.extend(
            jvm.problem
                .iter()
                .map(|it| format!("The JVM of {name} could not be asked for a map: {it}.")),
        );
        if !jvm.has_answered && !self.has_dumped && outcome.unnamed > 0 {
            notices.push(format!(
                "Compiled Java methods of {name} have no names{}. {} it with \
                 `-XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit` and record until it \
                 exits.",
                if self.has_listed { " if they are newer than its map" } else { "" },
                if jvm.problem.is_some() {
                    "Start"
                } else {
                    "Record with --runtime-attach, or start"
                }
            ));
        }
        if jvm.keeps_frame_pointers() == Some(false) {
            notices.push(format!(
                "The stacks of {name} end at compiled Java code. Start it with \
                 `-XX:+PreserveFramePointer`, or launch it with --runtime-setup."
            ));
        }
        notices
    }
}
