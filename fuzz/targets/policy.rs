//! The service's policy file.

#![no_main]

use perftap_service::policy::{Level, Policy, UserIdentity};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let policy = Policy::parse(text);
    let account =
        UserIdentity { uid: 1000, name: String::new(), groups: vec![1000, 50], is_resolved: true };
    let rights = policy.rights(&account);
    if policy.invalid_reason.is_some() || rights.denied_at.is_some() {
        assert_eq!([0, 1000, 2000].map(|owner| rights.level_for(owner)), [Level::None; 3]);
    }
    // `service allow` and `service list` write rules, which must read back as they were.
    for (_, rule) in policy.rules {
        assert_eq!(Policy::parse(&rule.to_string()).rules, [(1, rule)]);
    }
});
