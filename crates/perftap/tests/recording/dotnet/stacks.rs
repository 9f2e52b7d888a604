//! Where the chain of frame pointers alone would give a method the wrong caller.

use super::start;
use crate::support::*;

/// Records one command of a workload that stays alive, so that its code can be read to the end.
fn record(env: &TestEnv, command: &str) -> (Profile, u64) {
    let mut app = start(env, "");
    let _recorder = env.begin_recording(&format!("-p {}", app.pid));
    let used = app.ask(command);
    (env.stop(), used)
}

/// If a stack ends in unnamed generated code, its caller and the page that it is on.
fn unnamed_leaf(stack: &[String]) -> Option<(&str, &str)> {
    let [.., caller, leaf] = stack else { return None };
    let address = leaf.strip_prefix("[anonymous]+0x")?;
    Some((caller, &address[..address.len() - 3]))
}

on_collectors! { ebpf, perf, ptrace;
    fn a_dispatch_stub_has_the_method_that_called_it(env) {
        needs_dotnet!(env);
        let (profile, used) = record(env, "dispatch:600");
        profile.assert_time("Shop.Program.Obey;Shop.Program.Dispatch", used);
        // Dispatch does call other unnamed code, such as the write barrier. That lies on other
        // pages.
        let weight_on = |page: &str, caller: &str| {
            profile.weight(|stack| unnamed_leaf(stack).is_some_and(|it| it == (caller, page)))
        };
        let is_resolve_stub = |page: &str| weight_on(page, "Shop.Program.SumPrices") * 10 > used;
        let stubs_under = |caller: &str| {
            profile.weight(|stack| {
                unnamed_leaf(stack)
                    .is_some_and(|(above, page)| above == caller && is_resolve_stub(page))
            })
        };
        assert!(stubs_under("Shop.Program.SumPrices") > 0, "{profile}");
        assert_eq!(stubs_under("Shop.Program.Dispatch"), 0, "{profile}");
    }
}

on_collectors! { ebpf, perf, ptrace;
    fn a_stale_frame_record_is_not_taken_for_an_osr_methods_caller(env) {
        needs_dotnet!(env);
        let (profile, used) = record(env, "checkout:600");
        profile.assert_time("Shop.Program.Obey;Shop.Program.Checkout;Shop.Program.Total", used);
        assert_eq!(
            profile.under("Shop.Program.AddressInBystander;Shop.Program.Total"),
            0,
            "{profile}"
        );
    }
}
