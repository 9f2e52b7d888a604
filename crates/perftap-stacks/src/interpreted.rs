//! The frames of the methods that one process interprets.

use perftap_binary::names::Call;
use perftap_format::{Found, Frame, FrameId, ModuleId, SegmentBuilder};

use crate::modules::{Modules, anonymous_module};
use crate::symbolizer::write_name;

/// A method is identified by the address of the runtime's own object for it. Only the runtime can
/// name it.
#[derive(Default)]
pub(crate) struct InterpretedFrames {
    /// Keeps its addresses apart from those of other processes and of compiled code.
    module: Option<ModuleId>,
    unnamed: Vec<(FrameId, u64)>,
}

impl InterpretedFrames {
    pub(crate) fn frame(&mut self, method: u64, found: Found, out: &mut SegmentBuilder) -> FrameId {
        let module =
            *self.module.get_or_insert_with(|| out.module(anonymous_module("[anonymous]")));
        let (frame, is_new) = out.frame(Frame { module, address: method, found });
        self.unnamed.extend(is_new.then_some((frame, method)));
        frame
    }

    /// Names the frames that are new since the last call. `look_up` gives a method's name and module.
    pub(crate) fn name(
        &mut self,
        look_up: impl Fn(u64) -> (String, &'static str),
        modules: &mut Modules,
        out: &mut SegmentBuilder,
    ) {
        for (frame, method) in self.unnamed.drain(..) {
            let (name, module) = look_up(method);
            let call = Call { name: Some(name), extent: None, defined: None, at: None };
            write_name(modules.id(anonymous_module(module), out), frame, vec![call], out);
        }
    }
}
