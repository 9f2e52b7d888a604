//! The parts of pprof's `profile.proto` that are read. Fields have the names that they have there.
//!
//! <https://github.com/google/pprof/blob/main/proto/profile.proto>

use prost::bytes::Bytes;

/// Declares messages, with each field's type and number on one line.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = ($($wire:tt)*),)* })*) => {$(
        #[derive(Clone, PartialEq, prost::Message)]
        pub(super) struct $name {
            $(#[prost($($wire)*)] pub(super) $field: $type,)*
        }
    )*};
}

messages! {
    Profile {
        sample_type: Vec<ValueType> = (message, repeated, tag = 1),
        // Decoded one at a time: decoding all at once would take many times the file's size.
        sample: Vec<Bytes> = (bytes = "bytes", repeated, tag = 2),
        mapping: Vec<Mapping> = (message, repeated, tag = 3),
        location: Vec<Location> = (message, repeated, tag = 4),
        function: Vec<Function> = (message, repeated, tag = 5),
        // Not every writer produces valid UTF-8.
        string_table: Vec<Bytes> = (bytes = "bytes", repeated, tag = 6),
        time_nanos: i64 = (int64, tag = 9),
        period_type: Option<ValueType> = (message, optional, tag = 11),
        period: i64 = (int64, tag = 12),
        default_sample_type: u64 = (uint64, tag = 14),
    }
    ValueType {
        r#type: u64 = (uint64, tag = 1),
        unit: u64 = (uint64, tag = 2),
    }
    Sample {
        location_id: Vec<u64> = (uint64, repeated, tag = 1),
        value: Vec<i64> = (int64, repeated, tag = 2),
        label: Vec<Label> = (message, repeated, tag = 3),
    }
    Label {
        key: u64 = (uint64, tag = 1),
        str: u64 = (uint64, tag = 2),
        num: i64 = (int64, tag = 3),
    }
    Mapping {
        id: u64 = (uint64, tag = 1),
        memory_start: u64 = (uint64, tag = 2),
        memory_limit: u64 = (uint64, tag = 3),
        file_offset: u64 = (uint64, tag = 4),
        filename: u64 = (uint64, tag = 5),
        build_id: u64 = (uint64, tag = 6),
    }
    Location {
        id: u64 = (uint64, tag = 1),
        mapping_id: u64 = (uint64, tag = 2),
        address: u64 = (uint64, tag = 3),
        line: Vec<Line> = (message, repeated, tag = 4),
    }
    Line {
        function_id: u64 = (uint64, tag = 1),
        line: i64 = (int64, tag = 2),
    }
    Function {
        id: u64 = (uint64, tag = 1),
        name: u64 = (uint64, tag = 2),
        system_name: u64 = (uint64, tag = 3),
        filename: u64 = (uint64, tag = 4),
        start_line: i64 = (int64, tag = 5),
    }
}
