//! Shows a .NET async method or iterator under its own name, and a continuation apart from what it
//! awaited.
//!
//! The compiler moves such a method's body into a state machine, and leaves a stub that starts it. A
//! method that completes runs the continuations of those that await it on its own stack.

use perftap_format::{StackId, StackNode, state_machine_method};

use super::merge::Definitions;

/// The runtime's class that holds a suspended state machine, and its methods that resume one.
const BOX_CLASS: &str = "StateMachineBox<";
const RESUMING_METHODS: [&str; 3] =
    [".MoveNext", ".ExecutionContextCallback", ".ExecuteFromThreadPool"];
const BUILDERS: &str = "System.Runtime.CompilerServices.Async";

#[derive(Clone, Copy, PartialEq)]
enum AsyncFrameKind {
    Body,
    Resume,
    /// A builder's `Start`, between a stub and the first part of its body.
    Start,
    Other,
}

/// What the frames of a stack say about the next one.
#[derive(Clone, Copy, Default)]
struct OuterFrames {
    /// The caller of the outermost frame that resumes a state machine, and whether a body follows it.
    resumed: Option<(StackId, bool)>,
    /// The innermost frame other than a builder's: its function's index, and its caller.
    stub: Option<(usize, StackId)>,
}

/// Renames the bodies, and gives some frames an outer caller.
pub(super) fn rearrange(code: &mut Definitions, stacks: &mut [StackNode]) {
    let roles = Vec::from_iter(code.functions.iter_mut().map(|function| {
        let is_managed = code.modules[function.module.index()].path.ends_with(".dll");
        function.name.as_mut().filter(|_| is_managed).map_or(AsyncFrameKind::Other, rename)
    }));
    if !roles.contains(&AsyncFrameKind::Body) {
        return;
    }
    let mut contexts = vec![OuterFrames::default(); StackId::FIRST.index()];
    for node in stacks {
        let function = code.frames[node.frame.index()].1.first().map(|it| it.function.index());
        let (role, caller) = (function.map_or(AsyncFrameKind::Other, |it| roles[it]), node.parent);
        let name = |index: usize| &code.functions[index].name;
        node.parent = match (role, contexts[caller.index()]) {
            (AsyncFrameKind::Resume, OuterFrames { resumed: Some((outer, true)), .. }) => outer,
            (AsyncFrameKind::Body, OuterFrames { stub: Some((stub, outer)), .. })
                if roles[stub] != AsyncFrameKind::Body
                    && function.map(name) == Some(name(stub)) =>
            {
                outer
            }
            _ => caller,
        };
        let OuterFrames { resumed, stub } = contexts[node.parent.index()];
        contexts.push(OuterFrames {
            resumed: match role {
                AsyncFrameKind::Resume => resumed.or(Some((node.parent, false))),
                AsyncFrameKind::Body => resumed.map(|it| (it.0, true)),
                AsyncFrameKind::Start | AsyncFrameKind::Other => resumed,
            },
            stub: if role == AsyncFrameKind::Start {
                stub
            } else {
                function.zip(Some(node.parent))
            },
        });
    }
}

fn rename(name: &mut String) -> AsyncFrameKind {
    if name.contains(BOX_CLASS) && RESUMING_METHODS.iter().any(|it| name.ends_with(it)) {
        AsyncFrameKind::Resume
    } else if name.starts_with(BUILDERS) && name.ends_with(".Start") {
        AsyncFrameKind::Start
    } else if let Some(method) = name.strip_suffix(".MoveNext").and_then(state_machine_method) {
        *name = method;
        AsyncFrameKind::Body
    } else {
        AsyncFrameKind::Other
    }
}
