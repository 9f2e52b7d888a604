//! What a thread was doing at the time that was clicked in its lane.

use anyhow::{Context, Result, ensure};
use perftap_format::{Nanos, ThreadId};
use perftap_report::Profile;
use perftap_report::display::escape::printable;
use perftap_report::display::short_name;
use perftap_report::model::{CallStack, base_name};
use serde_json::{Value, json};

use super::references::UrlNames;

/// For a wait: its stack, its resource, and the waker with its stack.
pub(super) fn of(profile: &Profile, thread: ThreadId, time: Nanos) -> Result<Value> {
    let (code, schedule) = (&profile.code, &profile.schedule);
    ensure!(thread.index() < profile.threads.len(), "the recording has no such thread");
    let interval =
        schedule.lane(thread).at(time).context("the thread did not exist at that time")?;
    ensure!(
        !interval.is_summed(),
        "only the sums of the thread's short waits were recorded at that time"
    );
    let references = UrlNames::new(profile);
    let stack = |stack: CallStack| {
        let frames = profile.sites(stack).map(|site| {
            let (name, module) = (references.function(site.function), references.module_of(site.function));
            let is_own = module.is_some() && !code.is_system(site.function) && !code.is_wait_label(site.function);
            let line = site.at.filter(|at| at.line > 0);
            let line =
                line.map(|at| format!("{}:{}", printable(base_name(code.path(at))), at.line));
            json!({ "short": short_name(&name), "whole": name, "module": module, "line": line, "isOwn": is_own })
        });
        frames.collect::<Value>()
    };
    let wait = interval.wait().map(|id| schedule.wait(id)).map(|wait| {
        json!({
            "kind": wait.reason.name(),
            "object": wait.resource.map(|id| printable(&schedule.resource_name(id)).into_owned()),
            "stack": stack(wait.stack),
        })
    });
    let waker = interval.waker.map(|id| {
        let (waker, label) = (schedule.waker(id), profile.waker_label(id));
        let stack = waker.thread().map_or(json!([]), |_| stack(waker.stack));
        json!({ "label": printable(&label), "thread": waker.thread(), "stack": stack })
    });
    Ok(json!({
        "thread": thread,
        "label": printable(&profile.thread_label(thread)),
        "start": interval.start,
        "end": interval.end,
        "activity": interval.activity.name(),
        "beganEarlier": interval.began_earlier,
        "cpu": interval.cpu(),
        "wait": wait,
        "waker": waker,
    }))
}
