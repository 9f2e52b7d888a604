//! Lets a test that needs an idle CPU run while no other test does.

use std::cell::RefCell;
use std::sync::{PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

static MACHINE: RwLock<()> = RwLock::new(());

thread_local! {
    /// Each test has a thread of its own, so this is held until the test ends.
    static SHARED: RefCell<Option<RwLockReadGuard<'static, ()>>> = const { RefCell::new(None) };
}

/// Waits while a test runs alone.
pub(super) fn share_machine() {
    SHARED.with_borrow_mut(|guard| {
        guard.get_or_insert_with(|| MACHINE.read().unwrap_or_else(PoisonError::into_inner));
    });
}

/// Waits until the other running tests have ended. None starts until the guard is dropped.
pub fn run_alone() -> RwLockWriteGuard<'static, ()> {
    SHARED.take();
    MACHINE.write().unwrap_or_else(PoisonError::into_inner)
}
