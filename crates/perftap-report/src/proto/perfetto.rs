//! The parts of Perfetto's `perfetto_trace.proto` that perftap writes.

pub const SEQ_INCREMENTAL_STATE_CLEARED: u32 = 1;
pub const SEQ_NEEDS_INCREMENTAL_STATE: u32 = 2;
pub const TYPE_SLICE_BEGIN: u32 = 1;
pub const TYPE_SLICE_END: u32 = 2;
pub const TYPE_INSTANT: u32 = 3;
pub const TYPE_COUNTER: u32 = 4;

messages! {
    Trace {
        packet: Option<TracePacket> = (message, optional, tag = 1),
    }
    TracePacket {
        timestamp: Option<u64> = (uint64, optional, tag = 8),
        trusted_packet_sequence_id: u32 = (uint32, tag = 10),
        track_event: Option<TrackEvent> = (message, optional, tag = 11),
        interned_data: Option<InternedData> = (message, optional, tag = 12),
        sequence_flags: u32 = (uint32, tag = 13),
        track_descriptor: Option<TrackDescriptor> = (message, optional, tag = 60),
    }
    TrackDescriptor {
        uuid: u64 = (uint64, tag = 1),
        name: String = (string, tag = 2),
        process: Option<ProcessDescriptor> = (message, optional, tag = 3),
        thread: Option<ThreadDescriptor> = (message, optional, tag = 4),
        parent_uuid: u64 = (uint64, tag = 5),
        counter: Option<CounterDescriptor> = (message, optional, tag = 8),
    }
    ProcessDescriptor {
        pid: u32 = (uint32, tag = 1),
        process_name: String = (string, tag = 6),
    }
    ThreadDescriptor {
        pid: u32 = (uint32, tag = 1),
        tid: u32 = (uint32, tag = 2),
        thread_name: String = (string, tag = 5),
    }
    CounterDescriptor {
        unit_name: String = (string, tag = 6),
    }
    TrackEvent {
        debug_annotations: Vec<DebugAnnotation> = (message, repeated, tag = 4),
        r#type: u32 = (uint32, tag = 9),
        name_iid: u64 = (uint64, tag = 10),
        track_uuid: u64 = (uint64, tag = 11),
        name: String = (string, tag = 23),
        double_counter_value: Option<f64> = (double, optional, tag = 44),
        flow_ids: Vec<u64> = (fixed64, repeated, packed = "false", tag = 47),
        terminating_flow_ids: Vec<u64> = (fixed64, repeated, packed = "false", tag = 48),
        callstack_iid: u64 = (uint64, tag = 56),
        callstack_weight: Option<f64> = (double, optional, tag = 57),
    }
    DebugAnnotation {
        string_value: String = (string, tag = 6),
        name: String = (string, tag = 10),
    }
    InternedData {
        event_names: Vec<InternedString> = (message, repeated, tag = 2),
        function_names: Vec<InternedString> = (message, repeated, tag = 5),
        frames: Vec<Frame> = (message, repeated, tag = 6),
        callstacks: Vec<Callstack> = (message, repeated, tag = 7),
        mapping_paths: Vec<InternedString> = (message, repeated, tag = 17),
        source_paths: Vec<InternedString> = (message, repeated, tag = 18),
        mappings: Vec<Mapping> = (message, repeated, tag = 19),
    }
    InternedString {
        iid: u64 = (uint64, tag = 1),
        str: String = (string, tag = 2),
    }
    Mapping {
        iid: u64 = (uint64, tag = 1),
        path_string_ids: u64 = (uint64, tag = 7),
    }
    Frame {
        iid: u64 = (uint64, tag = 1),
        function_name_id: u64 = (uint64, tag = 2),
        mapping_id: u64 = (uint64, tag = 3),
        rel_pc: Option<u64> = (uint64, optional, tag = 4),
        source_path_iid: u64 = (uint64, tag = 5),
        line_number: u32 = (uint32, tag = 6),
    }
    Callstack {
        iid: u64 = (uint64, tag = 1),
        frame_ids: Vec<u64> = (uint64, repeated, packed = "false", tag = 2),
    }
}
