//! A program whose threads have little to do: it is idle, unless it may be waiting for something unseen.

use super::{BottleneckKind, Finding, Verdict, unknown};
use crate::analysis::concurrency::what_if::CostKind;
use crate::model::{FunctionKey, OwnPaths, SocketEnd, WaitReason};

/// A program is idle if fewer threads than this work on average.
const IDLE_LOAD: f64 = 0.05;
/// Below this load, so is one that mostly waits for requests.
const LIGHT_LOAD: f64 = 0.5;

impl Verdict<'_, '_> {
    /// `work_gain` is the greater of the top row's gain and that of all CPU time.
    pub(super) fn idle(&self, work_gain: f64) -> Option<Finding> {
        let what_if = self.what_if;
        let idle_gain = what_if.gain_of(CostKind::Idle);
        let is_light =
            what_if.load < LIGHT_LOAD || what_if.has_proxy && idle_gain > 2.0 * work_gain;
        if !(idle_gain > work_gain && is_light)
            && (what_if.is_whole_run || what_if.load >= IDLE_LOAD)
        {
            return None;
        }
        let load = format!("the threads had work for {:.1}% of the time", what_if.load * 100.0);
        if let Some(why) = self.unseen_waits() {
            return Some(unknown(format!("{load}. {why}")));
        }
        if let Some(function) = what_if.long_request {
            return Some(unknown(format!(
                "{load}. {} waits long for a server, which may be a slow request or a long \
                 poll. Record that server too",
                self.name(function)
            )));
        }
        if let Some(function) =
            what_if.paced_by_peer.or_else(|| self.request_on_accepted_connection())
        {
            return Some(unknown(format!(
                "{load}. {} writes to an accepted connection and waits there, which may be a \
                 request to its peer. Record that peer too",
                self.name(function)
            )));
        }
        Some(match what_if.ambiguous_sleep {
            Some(function) => unknown(format!(
                "{load}. Some wait for a thread that sleeps in {}, which may be slow work or a timer. \
                 `--view wakers` shows which",
                self.name(function)
            )),
            None if what_if.has_proxy && what_if.load >= IDLE_LOAD / 10.0 => unknown(format!(
                "{load}, and otherwise wait for their clients or for the servers that they call. Record \
                 those servers too"
            )),
            None => (
                BottleneckKind::Idle,
                format!("No bottleneck: {load}, and otherwise waited for more."),
            ),
        })
    }

    /// A function that reads a request and writes its response has the work between them. One that
    /// only writes and reads, while its threads work elsewhere, is more likely to make requests.
    fn request_on_accepted_connection(&self) -> Option<FunctionKey> {
        let profile = self.selection.profile;
        let waits = self.selection.waits_by(|_, wait| {
            let is_accepted = profile.schedule.socket_end(wait.resource?)? == SocketEnd::Server;
            (is_accepted && wait.reason == WaitReason::Transfer).then_some(wait.stack.leaf_stack)
        });
        let mut paths = OwnPaths::new(profile);
        let reader = paths.of(waits.first()?.0);
        let [function, caller] = [0, 1].map(|depth| reader.functions().nth_back(depth));
        let (function, caller) = (function?, caller?);
        let (mut sends, mut within, mut elsewhere) = (false, 0, 0);
        profile.samples.for_each_in(self.selection.range(), |_, _, leaf_stack, weight| {
            let path = paths.of(leaf_stack);
            if path.innermost() == Some(function) && paths.leaf(leaf_stack) != Some(function) {
                sends = sends || profile.has_frame(leaf_stack, &["_sendmsg"]);
            } else if path.has(function) {
                within += weight;
            } else if path.has(caller) {
                elsewhere += weight;
            }
        });
        (sends && elsewhere > 4 * within).then_some(function)
    }
}
