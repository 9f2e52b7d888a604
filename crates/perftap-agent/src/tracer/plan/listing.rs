//! Lists what a selection would trace, without a process.

use std::sync::Arc;

use anyhow::Result;
use perftap_binary::Image;
use perftap_binary::names::Names;
use rustc_hash::FxHashSet;

use super::{Plan, PlanInput, display_name};
use crate::arch::StubSpace;
use crate::trace::Selection;

/// The names of a program's functions that a selection traces.
pub fn list_functions(image: Image, selection: &Selection) -> Result<Vec<String>> {
    crate::inject::check_program(&image)?;
    let image = Arc::new(image);
    // Programs marked by `vsinstr` join a session before they run, so all memory is free for stubs.
    let bias = 1 << 40;
    let space = StubSpace {
        free: std::iter::once(0..bias).collect(),
        max_pages: usize::MAX,
        ..StubSpace::default()
    };
    let plan = Plan::new(&PlanInput::for_program(&image, selection, bias), |_| Ok(space))?;
    let names = Names::symbols_only(image);
    let traced: FxHashSet<u64> = plan.sites.iter().map(|site| site.address).collect();
    let routines = names.routines().into_iter().filter(|it| traced.contains(&it.extent.start));
    Ok(routines.map(|routine| display_name(&names, &routine)).collect())
}
