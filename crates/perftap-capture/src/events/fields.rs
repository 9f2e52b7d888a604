//! The fields of a tracepoint's record, from its `format` file.

use std::net::IpAddr;

use perftap_format::FieldValue;

#[derive(Clone, Debug)]
pub struct Field {
    pub name: String,
    offset: usize,
    size: usize,
    storage: Storage,
    field_type: FieldType,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Storage {
    Inline,
    /// The field holds the data's length, and its offset from the record's start.
    Absolute,
    /// The same, with an offset from the field's end.
    Relative,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum FieldType {
    Signed,
    Unsigned,
    Hex,
    Text,
    Device,
    IpAddress,
    /// Numbers of this many bytes each.
    Array(usize),
}

pub fn parse(format: &str) -> Vec<Field> {
    let mut fields: Vec<Field> = Vec::new();
    for field in format.lines().filter_map(Field::parse) {
        // Newer kernels copy the data behind a system call's pointer arguments. A path replaces its
        // pointer. Other data, such as the buffer of a `write`, must stay out of the recording.
        let copy_of = field.name.strip_prefix("__").and_then(|name| name.strip_suffix("_val"));
        if let Some(name) = copy_of.filter(|name| name.contains("name") || name.contains("path")) {
            if let Some(pointer) = fields.iter_mut().find(|pointer| pointer.name == name) {
                *pointer = Field { name: name.into(), ..field };
            }
        } else if !field.name.starts_with("common_") && !field.name.starts_with("__") {
            fields.push(field);
        }
    }
    fields
}

impl Field {
    /// Parses `field:char comm[16]; offset:12; size:16; signed:0;`.
    fn parse(line: &str) -> Option<Self> {
        let mut parts = line.trim().strip_prefix("field:")?.split(';');
        let declaration = parts.next()?;
        let mut number = || parts.next()?.split_once(':')?.1.parse::<usize>().ok();
        let (offset, mut size, is_signed) = (number()?, number()?, number()? == 1);
        let (declaration, length) = match declaration.strip_suffix(']') {
            Some(array) => array.rsplit_once('[').map(|(start, length)| (start, Some(length)))?,
            None => (declaration, None),
        };
        let (kind, name) = declaration.rsplit_once(' ')?;
        let kind = kind.trim_start_matches("const ");
        let storage = match kind.split(' ').next()? {
            "__data_loc" => Storage::Absolute,
            "__rel_loc" => Storage::Relative,
            _ => Storage::Inline,
        };
        let is_array = length.is_some() || storage != Storage::Inline;
        let count = length.and_then(|length| length.parse::<usize>().ok());
        let field_type = if is_array && kind.contains("char") && !kind.contains("unsigned") {
            FieldType::Text
        } else if name.contains("addr") && count == Some(size) && [4, 16].contains(&size) {
            FieldType::IpAddress
        } else if is_array {
            let width = count.and_then(|count| size.checked_div(count));
            FieldType::Array(width.filter(|width| (1..=8).contains(width)).unwrap_or(1))
        } else if size > 8 {
            FieldType::Array(1)
        } else if kind == "dev_t" {
            FieldType::Device
        } else if kind.contains('*') || is_address_or_flags(name) {
            FieldType::Hex
        } else if ["int", "pid_t", "clockid_t"].contains(&kind) {
            // The arguments of system calls are all described as unsigned and 8 bytes wide.
            size = size.min(4);
            FieldType::Signed
        } else if is_signed || ["long", "off_t", "loff_t"].contains(&kind) {
            FieldType::Signed
        } else {
            FieldType::Unsigned
        };
        (size > 0).then(|| Self { name: name.into(), offset, size, storage, field_type })
    }

    pub fn decode(&self, raw: &[u8]) -> Option<FieldValue> {
        let mut bytes = raw.get(self.offset..)?.get(..self.size)?;
        if self.storage != Storage::Inline {
            let location = unsigned(bytes) as usize;
            let base = if self.storage == Storage::Relative { self.offset + self.size } else { 0 };
            bytes = raw.get(base + (location & 0xffff)..)?.get(..location >> 16)?;
        }
        Some(match self.field_type {
            FieldType::Unsigned => FieldValue::Unsigned(unsigned(bytes)),
            FieldType::Hex => FieldValue::Hex(unsigned(bytes)),
            FieldType::Signed => {
                let unused = 64 - 8 * bytes.len();
                FieldValue::Signed((unsigned(bytes) << unused) as i64 >> unused)
            }
            FieldType::Text => {
                let text = bytes.split(|&byte| byte == 0).next()?;
                FieldValue::Text(String::from_utf8_lossy(text).into_owned())
            }
            FieldType::Device => {
                let device = unsigned(bytes);
                FieldValue::Text(format!("{}:{}", device >> 20, device & 0xf_ffff))
            }
            FieldType::IpAddress => {
                let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                let address = v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
                FieldValue::Text(address.ok()?.to_string())
            }
            FieldType::Array(width) => {
                let items = bytes.chunks(width).map(|item| format!("{:#x}", unsigned(item)));
                FieldValue::Text(items.collect::<Vec<_>>().join(" "))
            }
        })
    }
}

fn is_address_or_flags(name: &str) -> bool {
    ["ip", "addr", "address", "prot", "error_code", "call_site"].contains(&name)
        || name.ends_with("flags")
}

fn unsigned(little_endian: &[u8]) -> u64 {
    little_endian.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use FieldValue::*;

    use super::*;

    #[test]
    fn every_shape_of_field_is_decoded_and_written_data_is_left_out() {
        let fields = parse(
            "field:int common_pid; offset:0; size:4; signed:1;
             field:short nice; offset:0; size:2; signed:1;
             field:int dfd; offset:2; size:8; signed:0;
             field:const char * filename; offset:2; size:8; signed:0;
             field:const char * buf; offset:2; size:8; signed:0;
             field:dev_t dev; offset:10; size:4; signed:0;
             field:__u8 saddr[4]; offset:14; size:4; signed:0;
             field:u16 pair[2]; offset:14; size:4; signed:0;
             field:__data_loc char[] __filename_val; offset:18; size:4; signed:0;
             field:__data_loc char[] __buf_val; offset:18; size:4; signed:0;
             field:__rel_loc char[] tail; offset:22; size:4; signed:0;
             field:char comm[TASK_COMM_LEN]; offset:26; size:4; signed:0;",
        );
        let raw = b"\xfe\xff\x9c\xff\xff\xff\0\0\0\0\x01\0\xe0\x0f\x7f\0\0\x01\
                    \x1a\0\x04\0\x01\0\x03\0/ab\0";
        let decoded: Vec<_> = fields.iter().map(|f| (&*f.name, f.decode(raw).unwrap())).collect();
        let text = |text: &str| Text(text.into());
        let expected = [
            ("nice", Signed(-2)),
            ("dfd", Signed(-100)),
            ("filename", text("/ab")),
            ("buf", Hex(0xffff_ff9c)),
            ("dev", text("254:1")),
            ("saddr", text("127.0.0.1")),
            ("pair", text("0x7f 0x100")),
            ("tail", text("ab")),
            ("comm", text("/ab")),
        ];
        assert_eq!(decoded, expected);
        assert_eq!(fields.iter().filter_map(|field| field.decode(&raw[..12])).count(), 3);
    }
}
