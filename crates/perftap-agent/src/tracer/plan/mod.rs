//! Decides where the probes of one file go. The result holds for every process that has room for
//! its stubs.

mod hooks;
mod listing;
mod planner;
mod roles;

use std::sync::Arc;

use anyhow::Result;
pub use listing::list_functions;
use perftap_binary::Image;
use perftap_binary::names::{Names, Routine};
use perftap_format::FOLDED_SEPARATOR;
use rustc_hash::FxHashSet;

use self::hooks::Hooks;
use self::planner::Planner;
use self::roles::Roles;
use crate::arch::{Jumps, StubSpace, Trampolines};
use crate::patch::CodeScan;
use crate::trace::Selection;
use crate::trace::sites::{FIRST_FUNCTION, SiteInfo};

/// A function with an entry probe.
pub(super) struct Site {
    pub site_info: SiteInfo,
    /// Its address, or for an import that of its slot.
    pub address: u64,
    pub import: Option<Box<[u8]>>,
}

#[derive(Default)]
pub(super) struct Plan {
    pub trampolines: Trampolines,
    pub sites: Vec<Site>,
    /// The names of the selected functions that cannot be traced, with the reasons.
    pub skipped: Vec<(String, &'static str)>,
    /// The patterns that have matched.
    pub matched: FxHashSet<String>,
    /// What memory mode cannot see in the file.
    pub notices: Vec<String>,
}

/// The inputs for planning one file.
pub(super) struct PlanInput<'a> {
    pub image: &'a Arc<Image>,
    pub module: &'a str,
    pub is_main: bool,
    pub selection: &'a Selection,
    pub first_site: u32,
    /// Whether its allocator gets detours.
    pub records_heap: bool,
    /// Its load bias in the current process.
    pub bias: u64,
    /// Whether that process has run none of its code yet.
    pub is_at_exec: bool,
}

impl<'a> PlanInput<'a> {
    /// For tracing only the main program of a running process.
    pub fn for_program(image: &'a Arc<Image>, selection: &'a Selection, bias: u64) -> Self {
        Self {
            image,
            selection,
            bias,
            module: "",
            is_main: true,
            first_site: FIRST_FUNCTION,
            records_heap: false,
            is_at_exec: false,
        }
    }

    /// glibc's loader runs in the middle of calls, and before the final thread pointer is set.
    fn is_loader(&self) -> bool {
        self.module.starts_with("ld-linux")
    }
}

impl Plan {
    /// `stub_space` is called with a generous estimate of the region's size.
    pub fn new(
        input: &PlanInput,
        stub_space: impl FnOnce(u64) -> Result<StubSpace>,
    ) -> Result<Self> {
        let PlanInput { image, is_main, .. } = *input;
        let filter = input.selection.for_module(input.module, is_main);
        if is_main || !filter.is_empty() && filter.needs_names() {
            image.download_symbols();
        }
        let mut hooks = Hooks::find(input);
        let mut plan = Self { notices: std::mem::take(&mut hooks.notices), ..Self::default() };
        let is_selected = !filter.is_empty() && (is_main || !input.is_loader());
        if !is_selected && hooks.is_empty() {
            return Ok(plan);
        }
        let names = Names::symbols_only(image.clone());
        let routines = names.routines();
        let name = |it: &Routine| {
            if filter.needs_names() { names.names_and_aliases_of(it) } else { Vec::new() }
        };
        let demangled: Vec<Vec<String>> =
            routines.iter().filter(|_| is_selected).map(name).collect();
        let matched =
            demangled.iter().flat_map(|name| filter.matching(name)).collect::<FxHashSet<_>>();
        plan.matched = matched.into_iter().map(String::from).collect();
        if plan.matched.is_empty() && hooks.is_empty() {
            return Ok(plan);
        }
        if let Some(reason) = module_skip_reason(image) {
            plan.skipped
                .extend((!plan.matched.is_empty()).then(|| ("[every function]".into(), reason)));
            return Ok(plan);
        }
        let space = stub_space(estimate_region_size(image, !plan.matched.is_empty()))?;
        let got_entries = image.got_entries();
        let code_scan = CodeScan::new(image, &names, routines, &got_entries);
        let exports = if is_main { Vec::new() } else { image.exports() };
        let planner = Planner {
            input,
            names: &names,
            roles: Roles::assign(&code_scan, &filter, &demangled),
            code_scan,
            hooks,
            jumps: Jumps::new(image, input.bias, space, input.is_at_exec),
            exported: exports.into_iter().map(|it| it.1).collect(),
            imports: Default::default(),
            plan,
        };
        Ok(planner.run())
    }
}

fn estimate_region_size(image: &Image, traces_functions: bool) -> u64 {
    let code_size: u64 = image.code_ranges().iter().map(|it| it.end - it.start).sum();
    if traces_functions { code_size.saturating_mul(8).min(1 << 29) } else { 64 << 10 }
}

fn display_name(names: &Names, routine: &Routine) -> String {
    match routine.symbol {
        [] => format!("{:#x}", routine.extent.start),
        _ => names.names_of(routine).join(FOLDED_SEPARATOR),
    }
}

fn module_skip_reason(image: &Image) -> Option<&'static str> {
    match () {
        () if image.is_go() => Some("Go's runtime moves stacks and must know all code"),
        () if image.has_text_relocations() => Some("the loader writes into its code"),
        () if !image.functions_named(&["__morestack"]).is_empty() => Some("it has split stacks"),
        () => None,
    }
}
